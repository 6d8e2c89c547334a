mod conformance;
mod real;

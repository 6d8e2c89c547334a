mod conformance;
mod real;
mod sim_crashes;
mod sim_faults;

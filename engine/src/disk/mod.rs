//! The one seam under every file and directory operation.

mod seam;

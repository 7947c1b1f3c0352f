//! Command lines and files that were written for related tools.

//! The settings that say which figures are reported.

//! The settings that say what requests hold and how much of a reply is taken.

//! Builds the verdict of a run or a study.

mod run;
mod study;
#[cfg(test)]
mod tests;

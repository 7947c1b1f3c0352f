//! Tests of explanations, on servers whose causes of slowness are known.

mod causes;
mod production;
mod queue;
mod simulation;

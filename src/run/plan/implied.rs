//! Settings that follow from others: a dataset may bring its backend, and a backend its dataset.

use super::error::PlanError;
use crate::protocol::Input;
use crate::run::config::Config;
use crate::workload::{DatasetKind, ImpliedBackend};

/// Fills in the implied backend or dataset, and returns the model that the dataset names, if any.
pub fn fill(config: &mut Config) -> Result<Option<String>, PlanError> {
    if !config.mix.class.is_empty() {
        // All classes go to one endpoint. The first class that needs a certain one decides.
        for class in &config.mix.class {
            let mut own = class.laid_over(config)?;
            // What is wrong with a class is reported when it is planned, under its name.
            let _ = fill(&mut own);
            config.server.backend = own.server.backend;
        }
        return Ok(None);
    }
    let Config { source, server, .. } = config;
    let (kind, path) =
        (source.dataset_name.unwrap_or(DatasetKind::random()), source.dataset_path.as_ref());
    if kind == DatasetKind::random() && server.dialect().input == Input::Audio {
        source.dataset_name = Some(DatasetKind::audio(path.is_some()));
    }
    let Some(ImpliedBackend { dialect, model, is_guess }) = kind.implied_backend(path)? else {
        return Ok(None);
    };
    if is_guess && server.chosen_dialect().is_none() {
        return Err(PlanError::PipedLog);
    }
    server.default_to(dialect);
    Ok(model.filter(|_| server.served_model_name.is_none()))
}

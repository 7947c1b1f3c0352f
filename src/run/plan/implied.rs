//! Settings that follow from others: a dataset may bring its backend, and a backend its dataset.

use super::error::PlanError;
use crate::protocol::{DIALECTS, Dialect, Input};
use crate::run::config::{self, Config, DatasetName};
use crate::workload::BatchOpening;

impl Config {
    /// Fills those in, and gives the model that the dataset names, if it does.
    pub(super) fn fill_implied(&mut self) -> Result<Option<String>, PlanError> {
        use DatasetName::{DagJsonl, MlperfAgentic, MultiTurn, OtelTrace};
        // All classes go to one endpoint, which is that of the first that needs a certain one.
        for class in &self.mix.class {
            let mut own = class.laid_over(self)?;
            // What is wrong with a class is reported when it is planned, under its name.
            let _ = own.fill_implied();
            self.server.backend = own.server.backend;
        }
        if !self.mix.class.is_empty() {
            return Ok(None);
        }
        let (source, server) = (&mut self.source, &mut self.server);
        match (source.dataset_name, &source.dataset_path) {
            // Looking into a pipe would use it up.
            (Some(DatasetName::OpenAiBatch), Some(path)) if path.exists() && !path.is_file() => {
                let is_known = server.named_backend().or(server.dialect_of_path()).is_some();
                server.imply(DIALECTS[0]);
                if is_known || path.is_dir() { Ok(None) } else { Err(PlanError::PipedLog) }
            }
            (Some(DatasetName::OpenAiBatch), Some(path)) => {
                let BatchOpening { dialect, model } = BatchOpening::of(path)?;
                server.imply(dialect);
                Ok(model.filter(|_| server.served_model_name.is_none()))
            }
            (Some(MlperfAgentic | OtelTrace | MultiTurn | DagJsonl), _) => {
                server.imply(DIALECTS[0]);
                Ok(None)
            }
            (Some(DatasetName::RandomAudio | DatasetName::CustomAudio), _) => {
                Dialect::named("openai-audio")
                    .into_iter()
                    .for_each(|dialect| server.imply(dialect));
                Ok(None)
            }
            (None | Some(DatasetName::Random), path) if server.dialect().input == Input::Audio => {
                let name =
                    path.as_ref().map_or(DatasetName::RandomAudio, |_| DatasetName::CustomAudio);
                source.dataset_name = Some(name);
                Ok(None)
            }
            _ => Ok(None),
        }
    }
}

impl config::Server {
    /// What the backend speaks at the endpoint. A clash of the two is for `targets` to refuse.
    pub(super) fn dialect(&self) -> &'static Dialect {
        let named = self.named_backend().unwrap_or(DIALECTS[0]);
        named.at(self.path()).unwrap_or(named)
    }

    pub(super) fn names_model(&self) -> bool {
        self.model.is_some() || self.served_model_name.is_some() || !self.lora_modules.is_empty()
    }

    /// Makes `dialect` the backend, unless the user has chosen one by its name or its path.
    fn imply(&mut self, dialect: &'static Dialect) {
        if self.named_backend().is_none() {
            let names = self.dialect_of_path().unwrap_or(dialect).names;
            self.backend = names.first().map(|name| (*name).to_owned());
        }
    }

    fn named_backend(&self) -> Option<&'static Dialect> {
        Dialect::named(self.endpoint_type.as_ref().or(self.backend.as_ref())?)
    }

    fn dialect_of_path(&self) -> Option<&'static Dialect> {
        Dialect::serving(self.path())
    }

    /// Text that ends as the requests' path does, if the user gave that.
    fn path(&self) -> &str {
        let given = self.endpoint.as_ref().or(self.base_url.first());
        given.and_then(|text| text.split('?').next()).unwrap_or_default()
    }
}

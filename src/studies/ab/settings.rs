//! The settings of `tokenwire ab`.

use clap::Args;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::analysis::compare::Tolerance;
use crate::record::values::{self, Tag};
use crate::run::config::Config;

/// The gate, and what may differ between the two sides.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "A against B")]
pub struct AbSettings {
    /// Exit with status 4 if B is worse by more than this, beyond the noise: tpot.median:2%
    #[arg(long, value_name = "FIGURE:PERCENT", value_delimiter = ',', num_args = 1..)]
    pub max_regression: Vec<Tolerance>,
    /// Load both sides at the same time, if they share no hardware
    #[arg(long)]
    pub simultaneous: bool,
    /// A's model, in place of --model
    #[arg(long, value_name = "NAME")]
    pub model_a: Option<String>,
    /// B's model, in place of --model
    #[arg(long, value_name = "NAME")]
    pub model_b: Option<String>,
    /// Headers for A alone, besides those of --header
    #[arg(long, value_name = "NAME=VALUE", num_args = 1.., groups = [Tag::Secret, Tag::KeyEqualsValue])]
    pub header_a: Vec<String>,
    /// Headers for B alone, besides those of --header
    #[arg(long, value_name = "NAME=VALUE", num_args = 1.., groups = [Tag::Secret, Tag::KeyEqualsValue])]
    pub header_b: Vec<String>,
    /// Body fields for A alone, besides those of --extra-body
    #[arg(long, value_name = "JSON", value_parser = values::json_object)]
    #[arg(groups = [Tag::Secret, Tag::Json])]
    pub extra_body_a: Option<Map<String, Value>>,
    /// Body fields for B alone, besides those of --extra-body
    #[arg(long, value_name = "JSON", value_parser = values::json_object)]
    #[arg(groups = [Tag::Secret, Tag::Json])]
    pub extra_body_b: Option<Map<String, Value>>,
    /// The servers of A and B. They are arguments of the command, so a config file has no key for them.
    #[arg(skip)]
    #[serde(skip)]
    pub urls: [String; 2],
}

impl AbSettings {
    /// Whether both sides have the same address, and are sent nothing that could route them apart.
    pub fn are_sides_alike(&self) -> bool {
        (&self.urls[0], &self.model_a, &self.header_a)
            == (&self.urls[1], &self.model_b, &self.header_b)
    }

    /// The settings of each side: the `common` ones, with that side's own on top.
    pub fn sides(&self, common: &Config) -> [Config; 2] {
        let own = [
            (&self.urls[0], &self.model_a, &self.header_a, &self.extra_body_a),
            (&self.urls[1], &self.model_b, &self.header_b, &self.extra_body_b),
        ];
        own.map(|(url, model, headers, fields)| {
            let mut config = common.clone();
            let server = &mut config.server;
            (server.base_url, server.ip_list) = (vec![url.clone()], Vec::new());
            if model.is_some() {
                (server.model, server.served_model_name) = (model.clone(), None);
            }
            server.header.extend_from_slice(headers);
            if let Some(fields) = fields {
                config.body.extra_body.get_or_insert_default().extend(fields.clone());
            }
            config
        })
    }
}

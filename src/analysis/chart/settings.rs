//! The settings of `tokenwire chart`.

use std::path::PathBuf;

use clap::Args;

use super::{ChartError, Lines, Source};
use crate::analysis::{Exports, Format};
use crate::metrics::{GoodputLimits, Hardware, Metric, limits};
use crate::net::Secrets;
use crate::net::redaction::mask_description;
use crate::record::{Nanos, values};
use crate::render::files::{OutputError, Paths};
use crate::run::cluster::record_files;

#[derive(Args)]
pub struct ChartSettings {
    /// What `sweep` or `capacity` saved, results of ours or of other tools, or records. Points with one label make a line
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// One name for all files, or one for each: a,b [default: the run's own --label, or the file's name]
    #[arg(long, value_name = "TEXT")]
    label: Vec<String>,
    /// Say which configuration serves the most with 99% of requests within each: ttft:500 tpot:50
    #[arg(long, value_name = "METRIC:MS", num_args = 1.., value_parser = limits::goodput_limit)]
    goodput: Vec<(Metric, Nanos)>,
    /// One number for all files, or one for each: 1,2,8 [default: each run's own]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::at_least_one::<u32>)]
    gpus: Vec<u32>,
    /// One price for all files, or one for each [default: each run's own]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::price)]
    gpu_hour_price: Vec<f64>,
    /// Write a page with the charts, which needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the table and the choice as Markdown, for a pull request
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write throughput against speed per user as a picture
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Write a row for each point, with all its figures
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write the rows and the choice as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

impl ChartSettings {
    /// Claims the files to write. None may be one of the files that are read.
    pub fn claim_exports(&self) -> Result<Exports, OutputError> {
        let mut paths = Paths::default().reading(self.files.iter().flat_map(|it| record_files(it)));
        let wanted = [
            (Format::Html, &self.html),
            (Format::Markdown, &self.markdown),
            (Format::Svg, &self.svg),
            (Format::Csv, &self.csv),
            (Format::Json, &self.json),
        ];
        Exports::claim(&mut paths, &wanted)
    }

    /// Reads the files, and judges their points by the limits.
    pub fn read_lines(&self) -> Result<Lines, ChartError> {
        Ok(Lines::read(&self.sources()?, GoodputLimits::of(&self.goodput))?)
    }

    fn sources(&self) -> Result<Vec<Source>, ChartError> {
        let files = self.files.len();
        let labels = match &self.label[..] {
            [list] if list.split(',').count() == files => {
                list.split(',').map(|it| it.trim().to_owned()).collect()
            }
            labels => labels.to_vec(),
        };
        let counts = [
            ("label", self.label.len()),
            ("gpus", self.gpus.len()),
            ("gpu-hour-price", self.gpu_hour_price.len()),
        ];
        if let Some((flag, values)) =
            counts.into_iter().find(|(_, count)| *count > 1 && *count != files)
        {
            return Err(ChartError::NotForEachFile { flag, values, files });
        }
        let source = |(nth, path): (usize, &PathBuf)| Source {
            path: path.clone(),
            label: own_or_only(&labels, nth)
                .map(|it| mask_description(&it, &mut Secrets::default())),
            hardware: Hardware {
                gpus: own_or_only(&self.gpus, nth),
                hour_price: own_or_only(&self.gpu_hour_price, nth),
            },
        };
        Ok(self.files.iter().enumerate().map(source).collect())
    }
}

/// The value for the `nth` file: its own, or the one value that was given for all files.
fn own_or_only<T: Clone>(values: &[T], nth: usize) -> Option<T> {
    values.get(nth).or(values.first()).cloned()
}

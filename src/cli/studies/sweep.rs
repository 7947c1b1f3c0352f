//! `tokenwire sweep`.

use std::fs;

use clap::{Arg, Args, value_parser};

use super::points::{Given, Points};
use crate::cli::planning::UsageError;
use crate::cli::terminal::tell;
use crate::cli::{Error, values};
use crate::formats::OutputError;
use crate::study::Point;
use crate::study::findings;
use crate::study::sweep::{Axis, Sweep};
use crate::sys::atomic_file;

#[derive(Args)]
#[command(next_help_heading = "Sweep")]
pub struct SweepFlags {
    /// Take the first value of each list, then the second, in place of every combination
    #[arg(long)]
    paired: bool,
    /// Run each point this often, for confidence intervals
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::count)]
    repeat: u64,
    /// Begin anew, although the same sweep was interrupted
    #[arg(long)]
    restart: bool,
}

fn takes_list(flag: &str) -> bool {
    ["max-concurrency", "request-rate", "num-prompts"].contains(&flag) || flag.ends_with("-len")
}

impl SweepFlags {
    /// Lets a flag of `run` take a list. Each value is checked when its point is planned.
    pub fn allow_list(arg: Arg) -> Arg {
        match arg.get_long().is_some_and(takes_list) {
            true => arg
                .value_parser(value_parser!(String))
                .num_args(1..)
                .value_delimiter(',')
                .value_name("LIST"),
            false => arg,
        }
    }

    pub fn run(&self, given: &Given) -> Result<(), Error> {
        let lists = given.run.iter().filter(|(flag, _)| takes_list(flag));
        let axes: Vec<Axis> = lists
            .map(|(flag, values)| {
                (
                    flag.to_owned(),
                    values.iter().map(|value| value.to_string_lossy().trim().to_owned()).collect(),
                )
            })
            .collect();
        let mut sweep = Sweep::new(&axes, self.paired).map_err(UsageError::from)?;
        let mut first = given.run.clone();
        axes.iter().for_each(|(flag, values)| {
            first.set(flag, values.first().cloned().unwrap_or_default())
        });
        let mut points = Points::open(given, first, true)?;
        for cell in &sweep.cells {
            points.plan(&Point { name: None, settings: cell.settings.clone() })?;
        }

        // Only an unfinished sweep is taken up again: after a whole one, the server may have changed.
        let identity = given.all.digest(&["restart", "html", "disable-tqdm", "api-key"]);
        let folder = points.folder().unwrap_or_default();
        let marker = folder.join(format!("unfinished-{identity:016x}"));
        if let Some(stamp) = fs::read_to_string(&marker).ok().filter(|_| !self.restart) {
            points.resume(stamp.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', ""));
            tell(format_args!("Resuming the sweep {}; --restart begins anew.", points.stamp));
        }
        let marked = fs::create_dir_all(folder).and_then(|()| {
            atomic_file::replace(&marker, |out| out.write_all(points.stamp.as_bytes()))
        });
        marked.map_err(|cause| OutputError::Unwritable {
            path: marker.clone(),
            cause,
            flags: "--result-dir",
        })?;
        let ended = sweep.run(self.repeat, &mut points).and_then(|()| {
            Ok(fs::remove_file(&marker).map_err(|cause| OutputError::Unwritable {
                path: marker,
                cause,
                flags: "--result-dir",
            })?)
        });
        points.finish(findings::sweep(&sweep), ended)
    }
}

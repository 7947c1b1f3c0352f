//! Shortened flags. clap takes any start of a flag that fits only one, so each new flag would break
//! some script. Here older flags have the first claim, and clap sees only what they leave.

use std::ffi::OsString;

use crate::run::config::relatives;

/// Blocks of commands, a colon, and the flags that they were released with. Never add to a block: a
/// later release's flags are a further, lower rank in [`lengthen`].
const RELEASED: &str = include_str!("released_flags.txt");
const TAKE_FLAGS_OF_RUN: [&str; 5] = ["run", "serve", "sweep", "capacity", "rounds"];

fn released(command: &str) -> Vec<&'static str> {
    let blocks = RELEASED.split("\n\n").filter_map(|block| block.split_once(':'));
    let own = blocks.filter(|(commands, _)| commands.split(' ').any(|name| name == command));
    own.flat_map(|(_, flags)| flags.split_whitespace()).collect()
}

/// Writes out each shortened flag that is released or a related tool's. `arguments` opens with the
/// program's name.
pub fn lengthen(arguments: Vec<OsString>) -> Vec<OsString> {
    let mut names = arguments.iter().skip(1).take(2).filter_map(|word| word.to_str());
    let Some(command) = names.find(|name| !released(name).is_empty()) else {
        return arguments;
    };
    let borrowed = relatives::flags().filter(|_| TAKE_FLAGS_OF_RUN.contains(&command));
    let ranks = [released(command), borrowed.collect()];
    let whole = |word: &OsString| {
        let flag = word.to_str()?.strip_prefix("--")?;
        let (start, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
        let fitting = |flags: &Vec<&'static str>| -> Vec<_> {
            flags.iter().copied().filter(|flag| flag.starts_with(start)).collect()
        };
        let [only] = ranks.iter().map(fitting).find(|flags| !flags.is_empty())?[..] else {
            return None;
        };
        Some(format!("--{only}{value}").into())
    };
    let flags_end = arguments.iter().position(|word| word == "--").unwrap_or(arguments.len());
    let (flags, rest) = arguments.split_at(flags_end);
    let flags = flags.iter().map(|word| whole(word).unwrap_or_else(|| word.clone()));
    flags.chain(rest.iter().cloned()).collect()
}

#[cfg(test)]
mod tests {
    use clap::{Arg, ArgAction, Command};

    use super::*;
    use crate::cli::command;
    use crate::run::config::refused;

    const COMMANDS: [&str; 10] = [
        "run",
        "bench serve",
        "sweep",
        "capacity",
        "rounds",
        "compare",
        "report",
        "mock",
        "demo",
        "calibrate",
    ];

    /// What clap is given for `flag`, without its dashes.
    fn passed_on(path: &str, flag: &str) -> String {
        let line = format!("tokenwire {path} --{flag}");
        lengthen(line.split(' ').map(OsString::from).collect()).last().unwrap().to_str().unwrap()
            [2..]
            .to_owned()
    }

    fn flags_today(path: &str) -> Vec<String> {
        let mut root = command();
        root.build();
        let own = path.split(' ').fold(&root, |outer, name| outer.find_subcommand(name).unwrap());
        let aliases = |arg: &Arg| arg.get_all_aliases().unwrap_or_default().join(" ");
        let names = own
            .get_arguments()
            .filter_map(|arg| Some(format!("{} {}", arg.get_long()?, aliases(arg))));
        names.collect::<Vec<_>>().join(" ").split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn every_start_of_a_released_flag_keeps_its_meaning() {
        for path in COMMANDS {
            let (flags, today) = (released(path.rsplit(' ').next().unwrap()), flags_today(path));
            let switch =
                |flag: &&'static str| Arg::new(*flag).long(*flag).action(ArgAction::SetTrue);
            let mut then = Command::new("then")
                .infer_long_args(true)
                .disable_help_flag(true)
                .args(flags.iter().map(switch));
            let mut taken = 0;
            for flag in &flags {
                let is_refused = refused::is_idle(&format!("--{flag}"), "").is_err();
                assert!(
                    is_refused || today.iter().any(|name| name == flag),
                    "{path} has lost --{flag}"
                );
                for start in (1..=flag.len()).map(|end| &flag[..end]) {
                    let matches = then.try_get_matches_from_mut(["then", &format!("--{start}")]);
                    if matches.is_ok_and(|matches| matches.get_flag(flag)) {
                        assert_eq!(passed_on(path, start), *flag, "{path} --{start}");
                        taken += 1;
                    }
                }
            }
            assert!(taken > flags.len(), "{path}");
        }
    }

    #[test]
    fn no_flag_is_taken_for_the_start_of_another() {
        for path in COMMANDS {
            flags_today(path).iter().for_each(|flag| assert_eq!(passed_on(path, flag), *flag));
        }
    }

    #[test]
    fn a_related_tools_flag_may_be_shortened_where_no_released_one_fits() {
        for (given, meant) in [
            ("endp=/a=b", "endpoint=/a=b"),
            ("endpoint-t", "endpoint-type"),
            ("warmup", "warmup-requests"),
            ("extra-req", "extra-request-body"),
            ("random-", "random-"),
        ] {
            assert_eq!(passed_on("run", given), meant);
        }
    }
}

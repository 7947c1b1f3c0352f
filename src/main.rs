use std::process::ExitCode;

fn main() -> ExitCode {
    tokenwire::cli::main(std::env::args_os())
}

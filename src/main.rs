//! The `queue-scaler` command.

fn main() -> std::process::ExitCode {
    queue_scaler::main()
}

fn main() -> std::process::ExitCode {
    rewake_cli::main()
}

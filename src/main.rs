fn main() -> std::process::ExitCode {
    pi_recursive::cli::main()
}

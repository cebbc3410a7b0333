fn main() -> std::process::ExitCode {
    pi_recursive::entry::cli::main()
}

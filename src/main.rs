fn main() -> std::process::ExitCode {
    ingle::cli::main()
}

fn main() -> std::process::ExitCode {
    ting::cli::main()
}

fn main() -> std::process::ExitCode {
    gpudiag::main()
}

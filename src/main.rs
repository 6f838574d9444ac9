/// Several threads take and free redb's pages. glibc keeps each thread's most for good, so a cache
/// of 64 MiB came to hold 350.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ting::cli::main()
}

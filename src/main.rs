/// A request makes a dozen small allocations, in which glibc spends a seventh of a shard's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ringmq::cli::main()
}

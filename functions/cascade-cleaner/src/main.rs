fn main() -> std::process::ExitCode {
    wakeline_sdk::run::<wakeline_cascade_cleaner::CascadeCleaner>()
}

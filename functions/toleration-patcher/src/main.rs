fn main() -> std::process::ExitCode {
    wakeline_sdk::run::<wakeline_toleration_patcher::TolerationPatcher>()
}

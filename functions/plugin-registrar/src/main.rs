fn main() -> std::process::ExitCode {
    wakeline_sdk::run::<wakeline_plugin_registrar::PluginRegistrar>()
}

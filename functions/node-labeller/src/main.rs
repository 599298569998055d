fn main() -> std::process::ExitCode {
    wakeline_sdk::run::<wakeline_node_labeller::NodeLabeller>()
}

fn main() -> std::process::ExitCode {
    wakeline_sdk::run::<wakeline_openstack_workers::OpenstackWorkers>()
}

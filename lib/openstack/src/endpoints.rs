//! Where a service is: its address in the catalog, and the version of its API under that address.

use serde_json::Value;

use super::{CloudError, RegionConfig, Service, region_config::is_version};

/// The region and the address of each endpoint that the entry allows, the best first.
pub fn in_catalog<'a>(catalog: &'a Value, config: &RegionConfig, service: Service) -> Vec<(&'a str, &'a str)> {
    let setting = |key: &str| config.of_service(service, &[key]).and_then(Value::as_str);
    let types = setting("service_type").map_or(service.catalog_types().to_vec(), |kind| vec![kind]);
    let has_name = |listed: &Value| setting("service_name").zip(listed["name"].as_str()).is_none_or(|(a, b)| a == b);
    let mut found = Vec::new();
    for kind in types {
        let services =
            catalog.as_array().into_iter().flatten().filter(|listed| listed["type"] == kind && has_name(listed));
        let endpoints: Vec<&Value> = services.filter_map(|listed| listed["endpoints"].as_array()).flatten().collect();
        for interface in config.interfaces(service) {
            for &endpoint in endpoints.iter().filter(|endpoint| endpoint["interface"] == interface) {
                let region = endpoint["region_id"].as_str().or(endpoint["region"].as_str()).unwrap_or_default();
                found.extend(endpoint["url"].as_str().map(|url| (region, url)));
            }
        }
    }
    found
}

/// The entry's own address for the service, or else the catalog's.
pub fn address(
    catalog: &Value,
    config: &RegionConfig,
    service: Service,
    region: &str,
    project: &str,
) -> Result<String, CloudError> {
    if let Some(own) = config.of_service(service, &["endpoint_override", "endpoint"]).and_then(Value::as_str) {
        let url = config.fill("…_endpoint_override", own)?;
        return Ok(url.replace("%(project_id)s", project).replace("%(tenant_id)s", project));
    }
    let region = config.of_service(service, &["region_name"]).and_then(Value::as_str).unwrap_or(region);
    let endpoints = in_catalog(catalog, config, service);
    let found = endpoints.iter().find(|(listed, _)| region.is_empty() || *listed == region);
    found.map(|(_, url)| (*url).to_owned()).ok_or(CloudError::NoService(service.name()))
}

/// The root of the API's version that Wakeline speaks. Older catalogs name another, such as Nova's `/v2/<project>`,
/// which has no microversions. That one is given too, for a cloud that has nothing else.
pub fn roots(address: &str, service: Service) -> (String, Option<String>) {
    let address = address.trim_end_matches('/');
    let wanted = service.version_path();
    let mut steps: Vec<&str> = address.split('/').collect();
    // Past the scheme and the host, and followed by a project's id at most.
    let first = steps.len().saturating_sub(2).max(3);
    let Some(position) = (first..steps.len()).rev().find(|position| is_version(steps[*position])) else {
        return (format!("{address}/{wanted}"), None);
    };
    let listed = std::mem::replace(&mut steps[position], wanted);
    (steps.join("/"), (listed != wanted).then(|| address.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_endpoint_leads_to_the_version_that_is_spoken() {
        for (service, listed, root, is_rewritten) in [
            (Service::Compute, "https://h:8774/v2", "https://h:8774/v2.1", true),
            (Service::Compute, "https://h/compute/v2/abc/", "https://h/compute/v2.1/abc", true),
            (Service::Compute, "https://h/v2.1/abc", "https://h/v2.1/abc", false),
            (Service::Compute, "https://v2", "https://v2/v2.1", false),
            (Service::Compute, "https://h/v1/gateway/nova", "https://h/v1/gateway/nova/v2.1", false),
            (Service::Compute, "https://h/vinf", "https://h/vinf/v2.1", false),
            (Service::Network, "https://h:9696/v2/", "https://h:9696/v2.0", true),
            (Service::Network, "https://h:9696/", "https://h:9696/v2.0", false),
            (Service::Volume, "https://h/volume/v2/abc", "https://h/volume/v3/abc", true),
            (Service::Image, "https://h/v1", "https://h/v2", true),
            (Service::Image, "https://h/v2", "https://h/v2", false),
        ] {
            let (found, other) = roots(listed, service);
            assert_eq!((found.as_str(), other.is_some()), (root, is_rewritten), "{listed}");
        }
    }
}

//! Where platforms and Cluster API providers say that a machine may be taken away.

use wakeline_sdk::prelude::*;

/// Cluster API's own label. Its value is empty, as Cluster API writes it.
pub const INTERRUPTIBLE: &str = "cluster.x-k8s.io/interruptible";

pub const FROM_MACHINE: &str = "machine";
const FROM_PLATFORM: &str = "platform";

const PLATFORM_LABELS: [(&str, &str); 8] = [
    ("eks.amazonaws.com/capacityType", "spot"),
    ("karpenter.sh/capacity-type", "spot"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("cloud.google.com/gke-provisioning", "spot"),
    ("cloud.google.com/gke-provisioning", "preemptible"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("kubernetes.azure.com/priority", "spot"),
];

enum Sign {
    True,
    /// A table, even an empty one.
    Present,
    Spot,
}

const INFRASTRUCTURE_FIELDS: [(&str, Sign); 11] = [
    ("/status/interruptible", Sign::True),
    // AWS machines, launch templates and managed pools.
    ("/spec/spotMarketOptions", Sign::Present),
    ("/spec/marketType", Sign::Spot),
    ("/spec/awsLaunchTemplate/spotMarketOptions", Sign::Present),
    ("/spec/awsLaunchTemplate/marketType", Sign::Spot),
    ("/spec/capacityType", Sign::Spot),
    // Azure machines, pools and managed pools.
    ("/spec/spotVMOptions", Sign::Present),
    ("/spec/template/spotVMOptions", Sign::Present),
    ("/spec/scaleSetPriority", Sign::Spot),
    // GCP machines and pools.
    ("/spec/preemptible", Sign::True),
    ("/spec/provisioningModel", Sign::Spot),
];

pub enum Spot {
    Yes(Evidence),
    /// Something speaks for the Node, but cannot be read or is going away. The label stays as it is.
    Unknown,
    No,
    /// Nothing speaks for the Node.
    NoWord,
}

pub struct Evidence {
    pub source: &'static str,
    pub sentence: String,
}

impl Spot {
    /// The stronger of two answers, in the order of the variants.
    pub fn or(self, other: Self) -> Self {
        match (self, other) {
            (yes @ Self::Yes(_), _) | (_, yes @ Self::Yes(_)) => yes,
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            (Self::No, _) | (_, Self::No) => Self::No,
            (Self::NoWord, Self::NoWord) => Self::NoWord,
        }
    }
}

pub fn of_platform(node: &Object) -> Spot {
    let found = PLATFORM_LABELS.iter().find_map(|(key, spot)| {
        let value = node.label(key).filter(|value| value.eq_ignore_ascii_case(spot))?;
        Some(Evidence { source: FROM_PLATFORM, sentence: format!("it has {key}={value}") })
    });
    found.map_or(Spot::NoWord, Spot::Yes)
}

/// The error says which value is malformed.
pub fn of_infrastructure(object: &Object) -> Result<Spot, String> {
    let says = |field: &str| {
        let sentence = format!("{} is spot, by {}", object.reference(), dotted(field));
        Spot::Yes(Evidence { source: FROM_MACHINE, sentence })
    };
    let mut spot = Spot::No;
    for (field, sign) in &INFRASTRUCTURE_FIELDS {
        let Some(value) = object.pointer(field).filter(|value| !value.is_null()) else { continue };
        let (shown, expected) = match sign {
            Sign::True => (value.as_bool(), "true or false"),
            Sign::Present => (value.as_object().map(|_| true), "a table"),
            Sign::Spot => (value.as_str().map(|text| text.eq_ignore_ascii_case("spot")), "text"),
        };
        if shown.ok_or_else(|| format!("{} must be {expected}, so its Node is left as it is.", dotted(field)))? {
            spot = spot.or(says(field));
        }
    }
    // A mixed AWS pool is all spot only when it asks for no on-demand instance; the default share is 100%.
    let distribution = "/spec/mixedInstancesPolicy/instancesDistribution";
    if object.pointer(distribution).is_some_and(|mix| {
        mix["onDemandPercentageAboveBaseCapacity"] == 0 && mix["onDemandBaseCapacity"].as_u64().unwrap_or(0) == 0
    }) {
        spot = spot.or(says(distribution));
    }
    Ok(spot)
}

fn dotted(pointer: &str) -> String {
    pointer[1..].replace('/', ".")
}

//! Fleets of any size from a seed.

use fastrand::Rng;
use serde_json::json;

use super::{CONTROL_PLANE, Format, Spec};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mix {
    /// Both providers' EKS Anywhere specs and plain manifests, some of them listed by a kustomization.
    Everything,
    /// Plain manifests only, which kubectl can apply too.
    Plain,
}

/// Clusters named `c00000` and up. Each has a pool `md-0` with a count, and the label `env`. A larger fleet from the
/// same seed starts with the smaller one.
pub fn generate(clusters: usize, seed: u64, mix: Mix) -> Vec<Spec> {
    let mut random = Rng::with_seed(seed);
    (0..clusters).map(|index| cluster(index, &mut random, mix)).collect()
}

fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

fn cluster(index: usize, random: &mut Rng, mix: Mix) -> Spec {
    let format = match mix {
        Mix::Everything => {
            pick(random, [Format::Nutanix, Format::Nutanix, Format::VSphere, Format::VSphere, Format::Plain])
        }
        Mix::Plain => Format::Plain,
    };
    let mut spec = Spec::new(&format!("c{index:05}"), format)
        .endpoint(&format!("10.{}.{}.{}", 128 + index / 64_000, index / 250 % 256, 1 + index % 250))
        .version(pick(random, ["1.32", "1.33", "1.33", "1.34"]))
        .label("env", pick(random, ["dev", "staging", "prod", "prod"]))
        .count(CONTROL_PLANE, pick(random, [1, 3, 3, 5]))
        .count("md-0", random.u32(1..=12));
    for number in 1..pick(random, [1, 1, 1, 2, 2, 3, 6]) {
        spec = with_pool(&spec, &format!("md-{number}"), random);
    }
    if format != Format::Plain {
        spec = with_features(spec, random);
    }
    if mix == Mix::Everything && random.u8(..4) == 0 {
        spec = spec.kustomized(json!({}));
    }
    spec
}

fn with_pool(spec: &Spec, pool: &str, random: &mut Rng) -> Spec {
    let spec = spec.pool(pool, random.u32(..=20)).image(pool, pick(random, ["ubuntu", "ubuntu-hardened"]));
    match (random.u8(..5), spec.format) {
        (0, _) => spec.autoscaled(pool, 1, random.u32(2..=30)),
        (1, Format::Nutanix | Format::VSphere) => {
            let taint = json!({"key": "dedicated", "value": pool, "effect": "NoSchedule"});
            spec.group(pool, json!({"labels": {"example.com/pool": pool}, "taints": [taint]}))
        }
        (2, Format::Nutanix | Format::Plain) => {
            spec.machine(pool, json!({"gpus": [{"type": "name", "name": "Ampere 40"}]}))
        }
        (2, Format::VSphere) => spec.machine(pool, json!({"numCPUs": 16, "memoryMiB": 65536})),
        _ => spec,
    }
}

fn with_features(mut spec: Spec, random: &mut Rng) -> Spec {
    let proxy = "http://10.1.0.1:3128";
    let features = [
        json!({"proxyConfiguration": {"httpProxy": proxy, "httpsProxy": proxy, "noProxy": [".example.com"]}}),
        json!({"registryMirrorConfiguration": {"endpoint": "mirror.example.com", "port": "443"}}),
        json!({"machineHealthCheck": {"nodeStartupTimeout": "20m", "unhealthyMachineTimeout": "10m"}}),
        json!({"controlPlaneConfiguration": {"certSans": [format!("{}.example.com", spec.name)]}}),
        json!({"controlPlaneConfiguration": {"apiServerExtraArgs": {"event-ttl": "2h"}}}),
    ];
    for feature in features {
        if random.u8(..5) == 0 {
            spec = spec.patch("Cluster", json!({"spec": feature}));
        }
    }
    if random.u8(..8) == 0 { spec.external_etcd() } else { spec }
}

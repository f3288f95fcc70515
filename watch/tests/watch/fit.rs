//! `check_type` finds a type's mistakes, and raises no false alarm.
#![expect(dead_code, reason = "only the types' `Deserialize` is looked at")]

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kinformer_watch::FindingKind::{HidesAbsence, Misspelt, NeverFits, UnlikelyToFit};
use kinformer_watch::{FindingKind, check_type};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct Spec<T> {
    spec: T,
}

#[derive(Deserialize)]
struct Flat<T> {
    #[serde(flatten)]
    inner: T,
}

#[derive(Deserialize)]
struct Snake {
    restart_policy: Option<String>,
}

#[track_caller]
fn assert_finds<T: DeserializeOwned + 'static>(kind: &str, expected: &[(FindingKind, &str)]) {
    let findings = check_type::<T>("v1", kind);
    let found: Vec<_> = findings.iter().map(|f| (f.kind(), f.path())).collect();
    assert_eq!(found, expected, "{findings:#?}");
}

#[test]
fn no_kind_of_k8s_openapi_has_a_finding() {
    fn check<T: DeserializeOwned + k8s_openapi::Resource + 'static>() {
        assert_eq!(*check_type::<T>(T::API_VERSION, T::KIND), [], "{}", T::KIND);
        let other = check_type::<T>(T::API_VERSION, "Other");
        assert_eq!(other[0].kind(), NeverFits, "{}", T::KIND);
    }
    macro_rules! check {
        ($($group:ident::$version:ident { $($kind:ident)* })*) => {
            $($(check::<k8s_openapi::api::$group::$version::$kind>();)*)*
        };
    }
    check! {
        admissionregistration::v1 { MutatingAdmissionPolicy MutatingAdmissionPolicyBinding
            MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
            ValidatingWebhookConfiguration }
        admissionregistration::v1alpha1 { MutatingAdmissionPolicy MutatingAdmissionPolicyBinding }
        admissionregistration::v1beta1 { MutatingAdmissionPolicy MutatingAdmissionPolicyBinding }
        apiserverinternal::v1alpha1 { StorageVersion }
        apps::v1 { ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet }
        authentication::v1 { SelfSubjectReview TokenRequest TokenReview }
        authorization::v1 { LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview
            SubjectAccessReview }
        autoscaling::v1 { HorizontalPodAutoscaler Scale }
        autoscaling::v2 { HorizontalPodAutoscaler }
        batch::v1 { CronJob Job }
        certificates::v1 { CertificateSigningRequest ClusterTrustBundle PodCertificateRequest }
        certificates::v1beta1 { ClusterTrustBundle PodCertificateRequest }
        coordination::v1 { Lease }
        coordination::v1alpha2 { LeaseCandidate }
        coordination::v1beta1 { LeaseCandidate }
        core::v1 { Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node
            PersistentVolume PersistentVolumeClaim Pod PodTemplate ReplicationController
            ResourceQuota Secret Service ServiceAccount }
        discovery::v1 { EndpointSlice }
        events::v1 { Event }
        flowcontrol::v1 { FlowSchema PriorityLevelConfiguration }
        lifecycle::v1alpha1 { Eviction EvictionRequest }
        networking::v1 { IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR }
        node::v1 { RuntimeClass }
        policy::v1 { Eviction PodDisruptionBudget }
        rbac::v1 { ClusterRole ClusterRoleBinding Role RoleBinding }
        resource::v1 { DeviceClass DeviceTaintRule ResourceClaim ResourceClaimTemplate ResourceSlice
            }
        resource::v1alpha3 { DeviceTaintRule ResourcePoolStatusRequest }
        resource::v1beta1 { DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice }
        resource::v1beta2 { DeviceClass DeviceTaintRule ResourceClaim ResourceClaimTemplate
            ResourceSlice }
        scheduling::v1 { PriorityClass }
        scheduling::v1alpha3 { CompositePodGroup PodGroup Workload }
        scheduling::v1beta1 { PodGroup Workload }
        storage::v1 { CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment
            VolumeAttributesClass }
        storagemigration::v1 { StorageVersionMigration }
        storagemigration::v1beta1 { StorageVersionMigration }
    }
    use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions;
    check::<apiextensions::v1::CustomResourceDefinition>();
    check::<k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService>();
}

#[test]
fn a_name_that_differs_in_case_or_underscores_is_found_at_any_depth() {
    #[derive(Deserialize)]
    struct Whole {
        api_version: Option<String>,
        spec: Option<Box<PodSpec>>,
        status: Status,
    }
    #[derive(Deserialize)]
    struct PodSpec {
        containers: Vec<Container>,
        volumes: Vec<Volume>,
    }
    #[derive(Deserialize)]
    struct Container {
        name: std::net::IpAddr,
        image_pull_policy: String,
    }
    /// Its source is a struct that Go embeds.
    #[derive(Deserialize)]
    struct Volume {
        empty_dir: Option<IgnoredAny>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Status {
        pod_ip: Option<String>,
    }
    let paths = [
        "api_version",
        "spec.volumes[*].empty_dir",
        "spec.containers[*].image_pull_policy",
        "status.podIp",
    ];
    assert_finds::<Whole>("Pod", &paths.map(|path| (Misspelt, path)));
    let last = check_type::<Whole>("v1", "Pod")[3].to_string();
    assert_eq!(last, r#"status.podIp: Pod spells it "podIP""#);
}

#[test]
fn a_misspelt_name_is_found_behind_flatten_tags_and_conversions() {
    #[derive(Deserialize)]
    struct WithRest {
        containers: Vec<IgnoredAny>,
        restart_policy: Option<String>,
        #[serde(flatten)]
        rest: BTreeMap<String, Value>,
    }
    #[derive(Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged {
        Pod(Spec<Snake>),
    }
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Pod(Spec<Option<Snake>>),
    }
    #[derive(Deserialize)]
    #[serde(from = "Snake")]
    struct Converted;
    impl From<Snake> for Converted {
        fn from(_: Snake) -> Self {
            Self
        }
    }
    let expected = [(Misspelt, "spec.restart_policy")];
    assert_finds::<Spec<WithRest>>("Pod", &expected);
    assert_finds::<Spec<Flat<Snake>>>("Pod", &expected);
    assert_finds::<Flat<Spec<Flat<Snake>>>>("Pod", &expected);
    assert_finds::<Tagged>("Pod", &expected);
    assert_finds::<Untagged>("Pod", &expected);
    assert_finds::<Spec<Converted>>("Pod", &expected);

    #[derive(Deserialize)]
    struct Addresses {
        cluster_ips: Option<Vec<String>>,
    }
    assert_finds::<Spec<Flat<Addresses>>>("Service", &[(Misspelt, "spec.cluster_ips")]);
}

#[test]
fn an_alias_a_newer_field_and_a_type_that_takes_anything_are_no_mistakes() {
    #[derive(Deserialize)]
    struct Right {
        #[serde(alias = "restartPolicy")]
        restart_policy: Option<String>,
        #[serde(rename = "nodeName", alias = "node_name")]
        node: Option<String>,
        teleport_policy: Option<String>,
        #[serde(skip)]
        host_network: bool,
        /// A map's keys are the user's.
        #[serde(rename = "nodeSelector")]
        selector: Option<Snake>,
    }
    /// Takes a key in any spelling.
    struct Tolerant;
    impl<'de> Deserialize<'de> for Tolerant {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let map = BTreeMap::<String, Value>::deserialize(deserializer)?;
            let policy = map
                .keys()
                .find(|key| key.to_lowercase().ends_with("policy"));
            policy
                .map(|_| Self)
                .ok_or(serde::de::Error::custom("no policy"))
        }
    }
    struct Unwraps;
    impl<'de> Deserialize<'de> for Unwraps {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            Value::deserialize(deserializer)?["spec"]
                .as_object()
                .unwrap();
            Ok(Self)
        }
    }
    macro_rules! check {
        ($($type:ty),*) => {$(assert_finds::<$type>("Pod", &[]);)*};
    }
    check!(
        Spec<Right>, Spec<Flat<Right>>, Flat<Pod>, Option<Pod>, Tolerant, Spec<Tolerant>, Unwraps,
        Value, IgnoredAny, Box<RawValue>, Spec<Box<RawValue>>, BTreeMap<String, Value>
    );
}

#[test]
fn a_type_that_contains_itself_is_checked_to_an_end() {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Group {
        composite_pod_group_templates: Vec<Group>,
        #[serde(rename = "Name")]
        name: Option<String>,
    }
    let findings = check_type::<Spec<Group>>("scheduling.k8s.io/v1alpha3", "Workload");
    assert_eq!(
        findings[0].path(),
        "spec.compositePodGroupTemplates[*].Name"
    );
}

#[test]
fn only_the_metadata_of_a_custom_resource_is_checked() {
    #[derive(Deserialize)]
    struct Flock {
        metadata: Metadata,
        spec: Snake,
    }
    #[derive(Deserialize)]
    struct Metadata {
        resource_version: Option<String>,
    }
    assert_finds::<Flock>("Flock", &[(Misspelt, "metadata.resource_version")]);
}

#[test]
fn a_type_for_another_kind_never_fits() {
    #[derive(Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged {
        Pod {},
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Strict {}
    assert_finds::<Flat<Pod>>("Node", &[(NeverFits, "")]);
    assert_finds::<Tagged>("Node", &[(NeverFits, "")]);
    assert_finds::<Strict>("Node", &[(NeverFits, "")]);
    assert_finds::<Vec<Value>>("Node", &[(NeverFits, "")]);
    assert_eq!(
        check_type::<Pod>("v1", "Node")[0].to_string(),
        "it takes no Node of v1, since it expects Pod"
    );
    let partial = check_type::<Spec<Value>>("meta.k8s.io/v1", "PartialObjectMetadata");
    assert_eq!((partial[0].kind(), partial[0].path()), (NeverFits, "spec"));
}

#[test]
fn a_required_field_that_the_kind_lacks_is_only_unlikely_to_fit() {
    #[derive(Deserialize)]
    struct Containers<T> {
        containers: T,
    }
    let expected = [(UnlikelyToFit, "spec.containers")];
    assert_finds::<Spec<Containers<Value>>>("Node", &expected);
    assert_finds::<Spec<Containers<String>>>("Pod", &expected);
    assert_finds::<Spec<Containers<Vec<Value>>>>("Pod", &[]);

    // A map may have any key.
    #[derive(Deserialize)]
    struct Map {
        data: Containers<String>,
    }
    assert_finds::<Map>("ConfigMap", &[]);
    assert_finds::<Flat<Map>>("ConfigMap", &[]);
}

#[test]
fn a_default_hides_absence_only_where_go_has_a_pointer() {
    #[derive(Deserialize)]
    enum Policy {
        Always,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct PodSpec {
        #[serde(default)]
        automount_service_account_token: bool,
        #[serde(default)]
        host_network: bool,
        host_users: Option<bool>,
        priority: i32,
        restart_policy: Policy,
        containers: Vec<Container>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Container {
        name: String,
        security_context: Option<Flat<Security>>,
    }
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase", default)]
    struct Security {
        run_as_user: i64,
        privileged: Value,
    }
    let paths = [
        "spec.containers[*].securityContext.runAsUser",
        "spec.automountServiceAccountToken",
    ];
    assert_finds::<Spec<PodSpec>>("Pod", &paths.map(|path| (HidesAbsence, path)));

    #[derive(Deserialize)]
    struct Priority {
        #[serde(default)]
        priority: i32,
    }
    assert_finds::<Flat<Spec<Priority>>>("Pod", &[(HidesAbsence, "spec.priority")]);
}

//! A type that cannot be right ends a manager at its start.

use k8s_openapi::api::core::v1::Pod;
use kinformer::watch::Cacheable;

use super::*;

async fn failure_of<T: Cacheable>(kind: &str, is_following: bool) -> String {
    let server = Server::new();
    let mut manager = Manager::new(&server.client(), "test").register::<T>("v1", kind);
    if is_following {
        manager = manager.namespaces_matching("team=red".parse().unwrap());
    }
    let controller = Controller::new("test", async |_: Object<T>, _: Context| Ok(Next::Done));
    let run = manager.controller(controller).run_until(pending());
    let ended = tokio::time::timeout(10 * SECOND, run).await;
    ended.expect("it ran on").unwrap_err().to_string()
}

#[tokio::test(start_paused = true)]
async fn a_wrong_type_ends_the_manager_with_its_cause() {
    #[derive(Deserialize)]
    #[expect(dead_code)]
    struct Snake {
        binary_data: Option<Value>,
    }
    for is_following in [false, true] {
        let error = failure_of::<Pod>("Node", is_following).await;
        assert!(error.contains("takes no Node"), "{error}");
        let error = failure_of::<Snake>("ConfigMap", is_following).await;
        assert!(error.contains(r#"spells it "binaryData""#), "{error}");
    }
}

//! Electors and permits without a manager, against `testkit` on virtual time.

use std::future::pending;
use std::time::Duration;

use kinformer::client::{self, Api};
use kinformer::sharding::ShardField;
use kinformer::watch::Resource;
use kinformer::{Client, Factory, Metadata, Query};
use kinformer_group::{Elector, ErrorKind, LeaderElection, Member, ShardGroup};
use kinformer_testkit::{Fault, Server, Verb};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

fn elector(informers: &Factory) -> Elector {
    Elector::new(informers, LeaderElection::new("lease")).unwrap()
}

fn maps(client: &Client) -> Api<Value> {
    client.api(Resource::new("v1", "configmaps")).namespace("a")
}

async fn may_write(client: &Client) -> bool {
    let map = json!({"metadata": {"generateName": "map-"}});
    let answer = maps(client).create(&map).await;
    assert!(
        answer
            .as_ref()
            .err()
            .is_none_or(|e| e.kind() == client::ErrorKind::Forbidden)
    );
    answer.is_ok()
}

#[tokio::test(start_paused = true)]
async fn a_permits_client_writes_only_while_the_lease_is_held() {
    let server = Server::new();
    let elector = elector(&Factory::new(&server.client()));
    let client = elector.fence().permit().client(&server.client());
    assert!(!may_write(&client).await);

    let lead = async {
        let permit = elector.fence().opened().await;
        assert!(may_write(&client).await);
        server.inject(
            Verb::Update,
            Fault::status(500).on("leases").times(usize::MAX),
        );
        permit.admit(pending::<()>()).await;
    };
    let lost = timeout(11 * SECOND, elector.run_until(lead)).await.unwrap();
    assert_eq!(lost.unwrap_err().kind(), ErrorKind::LeadershipLost);
    assert!(!may_write(&client).await && !elector.is_healthy());
    let listed = maps(&client).list(&Default::default()).await.unwrap();
    assert_eq!(listed.objects().len(), 1);
    let again = elector.run_until(pending()).await;
    assert_eq!(again.unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test(start_paused = true)]
async fn the_fence_stays_shut_and_the_lease_ours_until_the_caches_have_caught_up() {
    let server = Server::new();
    let informers = Factory::new(&server.client());
    let cache = informers.informer::<Metadata>(Query::new("v1", "configmaps"));
    informers.start();
    informers.wait_for_sync(SECOND).await.unwrap();
    server.set_watch_delay("configmaps", 600 * SECOND);
    server.inject(Verb::List, Fault::status(500).times(usize::MAX));
    assert!(may_write(&server.client()).await);

    let elector = elector(&informers);
    let lead = async {
        assert!(
            timeout(60 * SECOND, elector.fence().opened())
                .await
                .is_err()
        );
        server.clear_faults();
        server.set_watch_delay("configmaps", Duration::ZERO);
        elector.fence().opened().await;
        assert_eq!(cache.store().len(), 1);
    };
    elector.run_until(lead).await.unwrap();
    let lease = server.get("leases", "lease").unwrap();
    assert_eq!(lease["spec"]["holderIdentity"], "");
}

#[tokio::test(start_paused = true)]
async fn a_members_turn_writes_and_its_client_lapses_with_the_member() {
    let server = Server::new();
    let member = Member::new(&server.client(), ShardGroup::new("g", ShardField::Uid)).unwrap();
    let object = json!({"metadata": {"name": "owner"}});
    let object = maps(&server.client()).create(&object).await.unwrap();
    assert!(member.fence().enter(object.header()).is_none());
    let mut client = None;
    let work = async {
        sleep(5 * SECOND).await;
        let turn = member.fence().enter(object.header()).unwrap();
        assert!(may_write(client.insert(turn.client(&server.client()))).await);
        assert!(!member.fence().permit().is_valid());
    };
    member.run_until(work).await.unwrap();
    assert!(!may_write(&client.unwrap()).await);
}

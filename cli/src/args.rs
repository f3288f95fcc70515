//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::watch::{Decoder, FieldSelector, LabelSelector};

use crate::Result;

/// Watches Kubernetes resources through an informer.
#[derive(Parser)]
#[command(name = "kinformer", version)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Log how each request ends, to stderr
    #[arg(short, long, global = true)]
    pub(crate) verbose: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a line for each object, and then for each change
    Watch(Watch),
    /// Show how objects fall over equal shards, and print balanced selectors
    Shards(Shards),
}

#[derive(clap::Args)]
pub(crate) struct Watch {
    #[command(flatten)]
    pub(crate) target: Target,
    /// Watch every namespace, not only the context's
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub(crate) all_namespaces: bool,
    /// Keep shard I of N by uid, counting from 0
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    pub(crate) shard: Option<ShardSelector>,
    /// Keep the shard that a shardRange(...) expression selects
    #[arg(long, value_name = "EXPR", conflicts_with = "shard")]
    pub(crate) shard_selector: Option<ShardSelector>,
    /// The form of each line
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    pub(crate) output: Format,
    /// Exit after the first list
    #[arg(long)]
    pub(crate) once: bool,
}

#[derive(clap::Args)]
pub(crate) struct Shards {
    #[command(flatten)]
    pub(crate) target: Target,
    /// Count every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// The number of shards
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub(crate) count: u32,
    /// The field to shard by
    #[arg(long, value_enum, default_value_t = By::Uid)]
    pub(crate) by: By,
}

/// Which objects, in which cluster.
#[derive(clap::Args)]
pub(crate) struct Target {
    /// A resource as kubectl names it: pods, cm, deployments.apps
    pub(crate) resource: String,
    /// Only this namespace
    #[arg(short, long, value_name = "NS")]
    pub(crate) namespace: Option<String>,
    /// A label selector, such as 'app=web,tier in (a,b)'
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub(crate) selector: Option<LabelSelector>,
    /// A field selector, such as spec.nodeName=node-1
    #[arg(long, value_name = "SELECTOR")]
    pub(crate) field_selector: Option<FieldSelector>,
    /// The kubeconfig file, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The kubeconfig context, in place of the current one
    #[arg(long)]
    pub(crate) context: Option<String>,
    /// Use a built-in API server with changing pods, on loopback, in place of a cluster
    #[arg(long, conflicts_with_all = ["kubeconfig", "context"])]
    pub(crate) demo: bool,
    /// How long discovery may take, with the first list for `watch --once` and `shards`
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    pub(crate) timeout: Duration,
    /// The largest object to accept
    #[arg(long, value_name = "BYTES", default_value_t = Decoder::DEFAULT_MAX_OBJECT_SIZE)]
    pub(crate) max_object_size: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// For people
    Text,
    /// One JSON object a line
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum By {
    Uid,
    Namespace,
}

fn parse_shard(text: &str) -> Result<ShardSelector, String> {
    let numbers = text.split_once('/');
    let (index, count) = numbers
        .and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)))
        .ok_or("expected I/N, such as 0/4")?;
    ShardSelector::nth(ShardField::Uid, index, count).map_err(|error| error.to_string())
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<jiff::SignedDuration>().ok();
    (duration.and_then(|duration| duration.try_into().ok()))
        .filter(|duration: &Duration| !duration.is_zero())
        .ok_or_else(|| "expected a positive duration, such as 500ms, 30s or 2m".into())
}

//! Words for what happened around the measured requests.

use std::fmt;

use crate::model::{EnergyTrouble, FlushRefusal, MetricsTrouble, RunNote, ServerNote};

impl fmt::Display for RunNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ENABLE: &str = "Start the server with its profiler enabled.";
        match self {
            Self::NoTokenizer { cause } => {
                f.write_str(
                    "There is no tokenizer, so prompt lengths are approximate and counts come from \
                     the server's usage; --tokenizer makes lengths exact.",
                )?;
                cause
                    .iter()
                    .try_for_each(|why| write!(f, " The model's own could not be used: {why}."))
            }
            Self::DatasetTooSmall { requests } => {
                write!(f, "The dataset gives only {requests} requests, and does not repeat.")
            }
            Self::WarmUpFailed { requests, first } => {
                write!(f, "{requests} warm-up requests failed, the first with {first}")
            }
            Self::CacheNotFlushed { origin, refusal } => {
                let refusal = refusal.to_string();
                write!(
                    f,
                    "The cache of {origin} was not flushed: {}.",
                    refusal.trim_end_matches('.')
                )
            }
            Self::ProfilerNotStarted(failure) => {
                write!(f, "/start_profile failed ({failure}). {ENABLE}")
            }
            Self::ProfilerNotStopped(failure) => {
                write!(f, "/stop_profile failed ({failure}). {ENABLE}")
            }
            Self::ProfilerStillStopping { origin } => write!(
                f,
                "{origin} has not answered /stop_profile yet. Check that its profiler has stopped."
            ),
            Self::UsualLoad { requests, input } => {
                let length = input.map(|input| format!(" of {input} tokens")).unwrap_or_default();
                write!(
                    f,
                    "All {requests} prompts{length} will be sent at once. --max-concurrency or \
                     --request-rate paces them, and --num-prompts sets how many."
                )
            }
            Self::ConnectionsNotReused => f.write_str(
                "The server closes connections after one reply without saying so, so they were not \
                 reused. Connecting is outside TTFT.",
            ),
        }
    }
}

impl fmt::Display for ServerNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const EVERY_REPLICA: &str = "Give each replica's own address to --base-url, or give \
            --server-metrics a page that covers them all.";
        match self {
            Self::ServerMetricsUnread(trouble) => write!(
                f,
                "The server's metrics were not read: {trouble}. Give --server-metrics their URL; llama.cpp needs --metrics."
            ),
            Self::ServerMetricsIncomplete(trouble) => {
                write!(f, "Some samples of the server's metrics are missing: {trouble}.")
            }
            Self::NoAcceptance(None) => f.write_str(
                "There is no acceptance rate, since the server's metrics show no speculative decoding.",
            ),
            Self::NoAcceptance(Some(trouble)) => write!(
                f,
                "There is no acceptance rate, since the server's metrics were not read: {trouble}. \
                 --server-metrics takes their URL; SGLang needs --enable-metrics."
            ),
            Self::ApproximateAcceptance { rate, length } => write!(
                f,
                "The acceptance {} approximate: the server's gauges show only its latest steps, and \
                 this is the mean of their readings.",
                match (rate, length) {
                    (true, true) => "rate and length are",
                    (true, false) => "rate is",
                    (false, _) => "length is",
                }
            ),
            Self::MetricsOfReplicas { origin } => write!(
                f,
                "The server's metrics are left out: the counters at {origin} fell or leapt, as they \
                 do when several replicas answer there. {EVERY_REPLICA}"
            ),
            Self::ServerRestarted { origin } => write!(
                f,
                "The counters at {origin} began again from zero, so that server restarted during \
                 the run. Its figures lack what it counted after its last sample before that."
            ),
            Self::MetricsOfAPart { counted, received } => write!(
                f,
                "The server's metrics count {counted} of the {received} output tokens, so they \
                 describe only a part of the run, such as one of several replicas. {EVERY_REPLICA}"
            ),
            Self::MetricsOfOthers { counted, expected } => write!(
                f,
                "The server's metrics count {counted} output tokens where the run explains about \
                 {expected}, so they mostly describe other traffic, or mix the pages of several replicas."
            ),
            Self::EnergyUnread(trouble) => write!(f, "There is no energy figure, since {trouble}. Check --gpu-metrics."),
            Self::NoEnergy(lack) => write!(f, "There is no energy figure, since {lack}."),
            Self::EnergyOfAPart { cover } => write!(f,
                "The GPUs' power was measured over {:.0}% of the run, and taken to hold for the rest.", cover * 100.0),
            Self::OtherGpus { shown, given } => write!(f,
                "The energy is that of the {shown} GPUs that --gpu-metrics shows, but --gpus is {given}. \
                 --gpu-ids picks some, and --gpu-metrics takes an exporter for each machine."),
        }
    }
}

impl fmt::Display for FlushRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const REMEDY: &str = "vLLM needs VLLM_SERVER_DEV_MODE=1; restart any other server";
        match self {
            Self::NoReset => {
                write!(f, "it has no /flush_cache, /reset_prefix_cache or /slots. {REMEDY}")
            }
            Self::Unconfirmed { path, answer } => {
                write!(f, "{path} answered {answer:?}, and no other way worked. {REMEDY}")
            }
            Self::Partial { path } => write!(
                f,
                "{path} reached only some of its workers. See the router's log for the others"
            ),
            Self::Failed { path, failure } => write!(f, "{path} gave {failure}"),
            Self::Held { path } => write!(
                f,
                "{path} answered \"success\": false, so requests still hold it. Stop other clients, or raise --flush-cache-timeout"
            ),
            Self::TooLate => {
                f.write_str("the other ranks had already started. Give a later --start-at")
            }
        }
    }
}

impl fmt::Display for MetricsTrouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed { origin, failure } => write!(f, "{origin} gave {failure}"),
            Self::NoKnownMetric => f.write_str(
                "it has no metric of vLLM, llama.cpp, SGLang, TGI, TensorRT-LLM or Dynamo",
            ),
            Self::FirstSampleMissing => f.write_str("there is none from before the run"),
            Self::LastSampleMissing => f.write_str("the records hold none from after the run"),
            Self::LastSampleLate => f.write_str("the last one did not come in time for the result"),
            Self::Local { cause } => f.write_str(cause),
        }
    }
}

impl fmt::Display for EnergyTrouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoGpu => "an exporter did not answer, or lacked the GPUs' energy and power. Check --gpu-metrics, and any --gpu-ids",
            Self::Blank => "the exporter has only blank values for a GPU. --gpu-ids picks the others",
            Self::SeveralExporters => {
                "one address answered for several machines, as a load balancer does. Give \
                 --gpu-metrics each machine's own exporter"
            }
            Self::TooFewReadings => {
                "the run was too short for the exporter's refresh or its slow answers, or its readings never \
                 changed. Run for four refreshes and at least 2 s, or start dcgm-exporter with -c 1000"
            }
        })
    }
}

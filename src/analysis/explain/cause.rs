//! The causes of slowness that `explain` knows, and what to try against each.

use serde::Serialize;

/// A cause of slowness. It converts to its name, such as `front_end`, and displays as what it means.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, thiserror::Error,
)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    #[error("new prompts stall the other requests")]
    Prefill,
    #[error("requests wait for a slot")]
    Queue,
    #[error("the KV cache is full, so streams are set aside or wait for room")]
    Preemption,
    #[error("one replica is slower than the others, or gets more than its share")]
    Imbalance,
    #[error("every stream stops at once, and no prompt explains it")]
    Pause,
    #[error("writing the tokens holds them up")]
    FrontEnd,
    #[error("tokens wait for an acknowledgement")]
    Nagle,
    #[error("events are held back, and come in piles")]
    Buffering,
    #[error("the network delays the tokens")]
    Network,
    #[error("prefixes that were sent before cost as much as new ones")]
    CacheMiss,
    #[error("the stamps or the load were not good enough to tell")]
    Client,
}

/// What to try against a cause: on any server, and on particular ones. An empty text is not shown.
#[derive(Default, Serialize)]
pub struct Advice {
    pub any: &'static str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub vllm: &'static str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub sglang: &'static str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub llama_cpp: &'static str,
}

/// The advice against prefill where prompts wait for each other, and stall no decoding stream.
pub const FOR_A_PREFILL_WORKER: Advice = Advice {
    any: "more capacity for prompts: more prefill workers if serving is disaggregated, and otherwise a larger budget of tokens in a step. More slots do not help",
    vllm: "more instances whose --kv-transfer-config has the role kv_producer, or a higher --max-num-batched-tokens on them",
    sglang: "more --disaggregation-mode prefill workers, or a higher --chunked-prefill-size on them",
    llama_cpp: "raise --batch-size",
};

impl Cause {
    /// Whether this cause brings about the `other` on the same engine.
    pub fn leads_to(self, other: Self) -> bool {
        match self {
            Self::CacheMiss | Self::Preemption => other == Self::Prefill,
            Self::Imbalance => matches!(other, Self::Prefill | Self::Queue | Self::Preemption),
            _ => false,
        }
    }

    /// The flags in the advice are those of vLLM 0.36, SGLang 1.0 and llama.cpp 9222 and later.
    pub fn advice(self) -> Advice {
        match self {
            Self::Prefill => Advice {
                any: "smaller chunks of a prompt in each step, which shortens the stalls and lengthens TTFT; or prefill on other GPUs",
                vllm: "lower --max-num-batched-tokens, or set --long-prefill-token-threshold",
                sglang: "lower --chunked-prefill-size, with --enable-mixed-chunk",
                llama_cpp: "lower --batch-size",
            },
            Self::Queue => Advice {
                any: "more slots if the memory allows, another replica, or less load",
                vllm: "raise --max-num-seqs, if the KV cache has room",
                sglang: "raise --max-running-requests, if the KV cache has room",
                llama_cpp: "raise --parallel, and --ctx-size with it",
            },
            Self::Preemption => Advice {
                any: "a larger KV cache, fewer streams at once, or another replica. More slots make it worse",
                vllm: "raise --gpu-memory-utilization or set --kv-cache-dtype fp8; or lower --max-num-seqs",
                sglang: "raise --mem-fraction-static or set --kv-cache-dtype fp8_e4m3; or raise --schedule-conservativeness",
                llama_cpp: "raise --ctx-size, set --cache-type-k q8_0, or lower --parallel",
            },
            Self::Imbalance => Advice {
                any: "that replica's hardware, settings and other load, and a balancer that counts open requests (nginx: least_conn; HAProxy: balance leastconn). `run --group-by-header` names the replicas",
                vllm: "compare the replicas' flags; the balancer of --data-parallel-size goes by load",
                sglang: "--load-balance-method total_tokens under data parallelism, or --policy power_of_two in the router",
                llama_cpp: "compare --n-gpu-layers and --threads",
            },
            Self::Pause => Advice {
                any: "the server's log at these moments: garbage collection, a CPU limit, swapping, or another client's prompts",
                vllm: "VLLM_GC_DEBUG=1 logs each collection",
                sglang: "--gc-warning-threshold-secs logs long collections, and --gc-threshold makes them rarer",
                llama_cpp: "--load-mode mmap+mlock (--mlock in builds without that flag) keeps the model from being paged out",
            },
            Self::FrontEnd => Advice {
                any: "more processes that write tokens, or several tokens in each event",
                vllm: "raise --api-server-count or --stream-interval",
                sglang: "raise --detokenizer-worker-num, --tokenizer-worker-num or --stream-interval",
                llama_cpp: "raise --threads-http, and leave a core free of --threads",
            },
            Self::Nagle => Advice {
                any: "TCP_NODELAY in the server, and in any proxy before it. `run --quick-ack` shows the figures without the wait",
                ..Advice::default()
            },
            Self::Buffering => Advice {
                any: "no buffering or compression of text/event-stream in the proxy (nginx: proxy_buffering off), or a run that bypasses it",
                vllm: "check that --stream-interval is 1",
                sglang: "check that --stream-interval is 1",
                ..Advice::default()
            },
            Self::Network => Advice {
                any: "a client nearer to the server, to tell the path from the server",
                ..Advice::default()
            },
            Self::CacheMiss => Advice {
                any: "a router that keeps a session on one replica (`run --session-header`), or a larger cache",
                vllm: "--enable-prefix-caching; --kv-offloading-size if the cache is too small",
                sglang: "leave out --disable-radix-cache; --enable-hierarchical-cache if the cache is too small",
                llama_cpp: "leave out --no-cache-prompt; raise --cache-ram",
            },
            Self::Client => Advice {
                any: "another run with CAP_NET_RAW for the packet clock, or with --pin-cpus on a free core",
                ..Advice::default()
            },
        }
    }
}

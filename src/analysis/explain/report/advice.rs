//! What to try against each cause. The flags are those of vLLM 0.33, SGLang 1.0 and llama.cpp 9222 and later.

use crate::analysis::explain::finding::Slowness;

pub struct Advice {
    /// Whom it is for: as a JSON key, and for people.
    pub key: &'static str,
    pub name: &'static str,
    pub text: &'static str,
}

pub fn advice(cause: Slowness) -> impl Iterator<Item = Advice> {
    let names =
        [("any", "Try"), ("vllm", "vLLM"), ("sglang", "SGLang"), ("llama_cpp", "llama.cpp")];
    let all = names.into_iter().zip(texts(cause));
    all.map(|((key, name), text)| Advice { key, name, text }).filter(|it| !it.text.is_empty())
}

fn texts(cause: Slowness) -> [&'static str; 4] {
    match cause {
        Slowness::Prefill => [
            "smaller chunks of a prompt in each step, which shortens the stalls and lengthens TTFT; or prefill on other GPUs",
            "lower --max-num-batched-tokens, or set --long-prefill-token-threshold",
            "lower --chunked-prefill-size, with --enable-mixed-chunk",
            "lower --batch-size",
        ],
        Slowness::Queue => [
            "more slots if the memory allows, another replica, or less load",
            "raise --max-num-seqs; if the KV cache is full, raise --gpu-memory-utilization or set --kv-cache-dtype fp8",
            "raise --max-running-requests; if the KV cache is full, raise --mem-fraction-static",
            "raise --parallel, and --ctx-size with it",
        ],
        Slowness::Pause => [
            "the server's log at these moments: garbage collection, a CPU limit, swapping, or another client's prompts",
            "VLLM_GC_DEBUG=1 logs each collection",
            "--gc-warning-threshold-secs logs long collections, and --gc-threshold makes them rarer",
            "--load-mode mmap+mlock (--mlock in builds without that flag) keeps the model from being paged out",
        ],
        Slowness::FrontEnd => [
            "more processes that write tokens, or several tokens in each event",
            "raise --api-server-count or --stream-interval",
            "raise --detokenizer-worker-num, --tokenizer-worker-num or --stream-interval",
            "raise --threads-http, and leave a core free of --threads",
        ],
        Slowness::Nagle => [
            "TCP_NODELAY in the server, and in any proxy before it. `run --quick-ack` shows the figures without the wait",
            "",
            "",
            "",
        ],
        Slowness::Buffering => [
            "no buffering or compression of text/event-stream in the proxy (nginx: proxy_buffering off), or a run that bypasses it",
            "check that --stream-interval is 1",
            "check that --stream-interval is 1",
            "",
        ],
        Slowness::Network => {
            ["a client nearer to the server, to tell the path from the server", "", "", ""]
        }
        Slowness::CacheMiss => [
            "a router that keeps a session on one replica (`run --session-header`), or a larger cache",
            "--enable-prefix-caching; --kv-offloading-size if the cache is too small",
            "leave out --disable-radix-cache; --enable-hierarchical-cache if the cache is too small",
            "leave out --no-cache-prompt; raise --cache-ram",
        ],
        Slowness::Client => [
            "another run with CAP_NET_RAW for the packet clock, or with --pin-cpus on a free core",
            "",
            "",
            "",
        ],
    }
}

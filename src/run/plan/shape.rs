//! Makes a dataset from the flags. Each flag is taken as it is used, so any that is left has had no
//! effect, and can be reported.

use std::mem::take;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::dataset::DatasetUsageError;
use super::flavor::{self, Habits};
use crate::record::values::{OutputLength, RangeRatio};
use crate::record::{ClipLength, Lengths, Nanos, Tokens};
use crate::run::config::{
    Config, DatasetName, Flavor, GroupDistribution, Server, Shape, SharedPrefixShape,
};
use crate::workload::{
    BatchSpec, BurstGptSpec, CustomAudioSpec, CustomFormat, CustomSpec, Dataset, HfOutput, HfSpec,
    ImageSpec, Labels, Layout, LengthLaw, LengthPair, Order, Part, PrefixRepetitionSpec,
    RandomAudioSpec, RandomSpec, RerankSpec, RowFilter, SequenceDistribution, ShareGptSpec,
    SharedPrefixSpec, SonnetSpec, SpecBenchSpec, Spread, Templating, TimedTraceSpec, TraceSpec,
    TurnSpec,
};

type Built<T> = Result<T, DatasetUsageError>;

const RANDOM_TURNS: usize = 3;
const FEWEST_ROW_TURNS: usize = 2;

/// The general flag wins over a dataset's own, which is then left over.
fn either(general: &mut Option<Tokens>, own: &mut Option<Tokens>) -> Option<Tokens> {
    let chosen = general.take().or(*own);
    own.take_if(|own| Some(*own) == chosen);
    chosen
}

impl SharedPrefixShape {
    /// The groups, and the prompts of each.
    pub(super) fn counts(&self) -> (u32, u32) {
        (self.gsp_num_groups.unwrap_or(64), self.gsp_prompts_per_group.unwrap_or(16))
    }
}

impl Shape {
    pub(super) fn take_dataset(
        &mut self,
        name: DatasetName,
        path: Option<&PathBuf>,
        run: &Config,
    ) -> Built<Dataset> {
        use DatasetName as Name;
        let (flavor, server, concurrency) =
            (run.related.flavor, &run.server, run.load.max_concurrency);
        let (habits, is_sglang) = (flavor::habits(flavor), flavor == Some(Flavor::Sglang));
        let file = || path.cloned().ok_or(DatasetUsageError::NoDatasetPath(name));
        let dataset = match name {
            Name::Random | Name::RandomMm | Name::RandomRerank | Name::PrefixRepetition
                if path.is_some() =>
            {
                return Err(DatasetUsageError::UnusedDatasetPath(name));
            }
            Name::Random => {
                let text = self.distributed_text(habits)?;
                let turns = self.random_turns()?;
                let templating =
                    take(&mut self.random.use_chat_template).then(|| self.templating());
                Dataset::Random(RandomSpec { batch: self.batch(), turns, templating, ..text })
            }
            Name::RandomMm => Dataset::RandomImages(self.distributed_text(habits)?, self.images()?),
            Name::RandomRerank => Dataset::Rerank(RerankSpec {
                text: RandomSpec { batch: self.batch(), ..self.random_text(habits)? },
                is_reranker: !take(&mut self.random.no_reranker),
            }),
            Name::PrefixRepetition => Dataset::PrefixRepetition(self.prefix_repetition()?),
            Name::Sonnet => Dataset::Sonnet(self.sonnet(file()?)),
            Name::GeneratedSharedPrefix => Dataset::SharedPrefix(self.shared_prefix()?),
            Name::Sharegpt if is_sglang => Dataset::ShareGpt(self.sharegpt(path.cloned(), true)?),
            Name::Sharegpt => Dataset::ShareGpt(self.sharegpt(Some(file()?), false)?),
            // SGLang's custom rows are conversations, read by the same rules.
            Name::Custom if is_sglang => Dataset::ShareGpt(self.sharegpt(Some(file()?), true)?),
            Name::Custom => Dataset::Custom(self.custom(CustomFormat::Custom, file()?)),
            Name::Eb => Dataset::Custom(self.custom(CustomFormat::Eb, file()?)),
            Name::EbChat => Dataset::Custom(self.custom(CustomFormat::EbChat, file()?)),
            Name::OpenAiBatch => Dataset::OpenAiBatch(self.openai_batch(file()?, server)),
            Name::SpecBench => Dataset::SpecBench(self.spec_bench(file()?)),
            Name::SpeedBench => Dataset::SpecBench(self.speed_bench(file()?)),
            Name::RandomAudio if path.is_some() => {
                return Err(DatasetUsageError::UnusedDatasetPath(name));
            }
            Name::RandomAudio => Dataset::RandomAudio(self.random_audio()),
            Name::CustomAudio => Dataset::CustomAudio(self.custom_audio(file()?)),
            Name::Hf => Dataset::Hf(self.hf(file()?)),
            Name::TimedTrace => Dataset::TimedTrace(self.timed_trace(file()?)),
            Name::AzureTrace => Dataset::AzureTrace(self.trace(file()?, true)),
            Name::WekaTrace => Dataset::Weka(self.weka(file()?, concurrency)?),
            Name::MlperfAgentic => Dataset::Mlperf(self.mlperf(file()?, !server.names_model())),
            Name::OtelTrace => Dataset::Otel(self.otel(file()?)),
            Name::SingleTurn => Dataset::Aiperf(self.aiperf(Layout::SingleTurn, file()?)),
            Name::MultiTurn => Dataset::Aiperf(self.aiperf(Layout::MultiTurn, file()?)),
            Name::RandomPool => Dataset::Aiperf(self.aiperf(Layout::RandomPool, file()?)),
            Name::MooncakeTrace => Dataset::Aiperf(self.aiperf(Layout::Mooncake, file()?)),
            Name::DagJsonl => Dataset::Aiperf(self.aiperf(Layout::Dag, file()?)),
            Name::Burstgpt => {
                let trace = self.trace(file()?, false);
                let in_turn = Order { shuffle: false, oversample: false };
                let order = if trace.speed.is_some() { in_turn } else { self.order(true) };
                Dataset::BurstGpt(BurstGptSpec { trace, order })
            }
        };
        // The other datasets have no template to skip, which is what this asks for.
        self.common.skip_chat_template = false;
        self.hf.no_stream = false;
        let (flag, others) = match (self.turns.multi_turn, self.trace.self_timed) {
            _ if self.sessions.scenario.is_some() => ("--scenario", "weka_trace"),
            (true, _) => ("--multi-turn", "random or sharegpt"),
            (_, true) => ("--self-timed", "timed_trace, azure_trace, burstgpt or mooncake_trace"),
            _ => return Ok(dataset),
        };
        Err(DatasetUsageError::OtherDataset { flag, name, others })
    }

    fn random_text(&mut self, habits: &Habits) -> Built<RandomSpec> {
        let Self { common, random, .. } = self;
        let input =
            either(&mut common.input_len, &mut random.random_input_len).unwrap_or(Tokens(1024));
        let output = either(&mut common.output_len, &mut random.random_output_len)
            .unwrap_or(habits.random_output);
        let prefix = random.random_prefix_len.take().unwrap_or_default();
        if input + prefix == Tokens::ZERO {
            return Err(DatasetUsageError::EmptyPrompt(
                "--random-input-len or --random-prefix-len",
            ));
        }
        let usual = RangeRatio { input: habits.range_ratio, output: habits.range_ratio };
        let range_ratio = random.random_range_ratio.take().unwrap_or(usual);
        if habits.spread == Spread::Around && range_ratio.input == 1.0 {
            return Err(DatasetUsageError::WholeRatio);
        }
        Ok(RandomSpec {
            length: Lengths { input, output },
            counts_specials: habits.counts_specials,
            prefix,
            range_ratio,
            spread: habits.spread,
            distribution: None,
            templating: None,
            batch: 1,
            turns: None,
        })
    }

    /// A distribution wins over the flags that it replaces, which are then left over.
    fn distributed_text(&mut self, habits: &Habits) -> Built<RandomSpec> {
        let flags = &mut self.random;
        let range_ratio = RangeRatio { input: habits.fixed_ratio(), output: habits.fixed_ratio() };
        if let distribution @ Some(_) = flags.sequence_distribution.take() {
            let mut rest = Self::default();
            rest.random.random_prefix_len = flags.random_prefix_len.take();
            return Ok(RandomSpec { distribution, range_ratio, ..rest.random_text(habits)? });
        }
        let deviations = [flags.isl_stddev.take(), flags.osl_stddev.take()];
        if deviations == [None; 2] {
            return self.random_text(habits);
        }
        let unused_ratio = flags.random_range_ratio.take();
        let text = self.random_text(habits)?;
        self.random.random_range_ratio = unused_ratio;
        let [input, output] = deviations.map(Option::unwrap_or_default);
        let pair = LengthPair {
            input: LengthLaw::normal(text.length.input, input),
            output: LengthLaw::normal(text.length.output, output),
            weight: 1.0,
        };
        Ok(RandomSpec { distribution: Some(SequenceDistribution(vec![pair])), range_ratio, ..text })
    }

    fn batch(&mut self) -> usize {
        self.random.random_batch_size.take().map_or(1, usize::from)
    }

    fn images(&mut self) -> Built<ImageSpec> {
        self.common.enable_multimodal_chat = false;
        let flags = &mut self.random;
        let spec = ImageSpec {
            mean_count: flags.random_mm_base_items_per_request.take().map_or(1, u64::from),
            range_ratio: flags.random_mm_num_mm_items_range_ratio.take().unwrap_or(0.0),
            most: flags.random_mm_limit_mm_per_prompt.take().map_or(255, |most| most.0.into()),
            buckets: flags.random_mm_bucket_config.take().unwrap_or_default().0,
        };
        match *spec.counts().start() {
            _ if spec.buckets.is_empty() => Err(DatasetUsageError::NoImages),
            least if least > spec.most => {
                Err(DatasetUsageError::ImageLimit { least, most: spec.most })
            }
            _ => Ok(spec),
        }
    }

    /// The fewest and most turns that were asked for. Zero asks for nothing, as in vLLM.
    fn turn_limits(&mut self) -> Option<[Option<usize>; 2]> {
        let flags = &mut self.turns;
        take(&mut flags.multi_turn).then(|| {
            let limits = [flags.multi_turn_min_turns.take(), flags.multi_turn_max_turns.take()];
            let limits = limits.map(|limit| limit.filter(|turns| *turns > 0));
            let exact = flags.multi_turn_num_turns.take_if(|_| limits.contains(&None));
            limits.map(|limit| limit.or(exact).map(usize::from))
        })
    }

    fn random_turns(&mut self) -> Built<Option<TurnSpec>> {
        let Some([least, most]) = self.turn_limits() else { return Ok(None) };
        let least = least.unwrap_or(RANDOM_TURNS.min(most.unwrap_or(RANDOM_TURNS)));
        let count = turn_range(least, most.unwrap_or(RANDOM_TURNS.max(least)))?;
        let later_input = self.turns.per_turn_input_len.take().filter(|length| length.0 > 0);
        Ok(Some(TurnSpec { count, later_input }))
    }

    fn row_turns(&mut self) -> Built<Option<RangeInclusive<usize>>> {
        let Some([least, most]) = self.turn_limits() else { return Ok(None) };
        let most = most.unwrap_or(usize::MAX);
        turn_range(least.unwrap_or(FEWEST_ROW_TURNS.min(most)), most).map(Some)
    }

    fn prefix_repetition(&mut self) -> Built<PrefixRepetitionSpec> {
        let Self { common, prefix: flags, .. } = self;
        let spec = PrefixRepetitionSpec {
            prefix: flags.prefix_repetition_prefix_len.take().unwrap_or(Tokens(256)),
            suffix: flags.prefix_repetition_suffix_len.take().unwrap_or(Tokens(256)),
            prefixes: flags.prefix_repetition_num_prefixes.take().unwrap_or(10),
            output: either(&mut common.output_len, &mut flags.prefix_repetition_output_len)
                .unwrap_or(Tokens(128)),
        };
        if spec.prefix + spec.suffix == Tokens::ZERO {
            return Err(DatasetUsageError::EmptyPrompt("--prefix-repetition-suffix-len"));
        }
        Ok(spec)
    }

    fn shared_prefix(&mut self) -> Built<SharedPrefixSpec> {
        let ((groups, prompts_per_group), flags) = (self.gsp.counts(), &mut self.gsp);
        (flags.gsp_num_groups, flags.gsp_prompts_per_group) = (None, None);
        let is_zipf = flags.gsp_group_distribution.take() == Some(GroupDistribution::Zipf);
        let spec = SharedPrefixSpec {
            groups,
            prompts_per_group,
            system_prompt: flags.gsp_system_prompt_len.take().unwrap_or(Tokens(2048)),
            question: flags.gsp_question_len.take().unwrap_or(Tokens(128)),
            output: either(&mut self.common.output_len, &mut flags.gsp_output_len)
                .unwrap_or(Tokens(256)),
            range_ratio: flags.gsp_range_ratio.take().unwrap_or(1.0),
            turns: flags.gsp_num_turns.take().unwrap_or(1),
            is_ordered: take(&mut flags.gsp_ordered),
            zipf_alpha: flags.gsp_zipf_alpha.take(),
        };
        let needs_question = spec.system_prompt == Tokens::ZERO || spec.turns > 1;
        if needs_question && spec.question == Tokens::ZERO {
            Err(DatasetUsageError::EmptyPrompt("--gsp-question-len"))
        } else if is_zipf != spec.zipf_alpha.is_some() {
            Err(DatasetUsageError::Zipf)
        } else if spec.prompts() > SharedPrefixSpec::MAX_PROMPTS {
            Err(DatasetUsageError::TooManyPrompts)
        } else {
            Ok(spec)
        }
    }

    fn sharegpt(&mut self, path: Option<PathBuf>, is_sglang: bool) -> Built<ShareGptSpec> {
        let (order, turns) = (self.order(true), self.row_turns()?);
        let filter = match self.rows.sharegpt_context_len.take_if(|_| turns.is_none()) {
            None if !is_sglang => RowFilter::Vllm,
            limit => RowFilter::Sglang { context: limit.filter(|limit| *limit > Tokens::ZERO) },
        };
        let templating = take(&mut self.rows.apply_chat_template).then(|| {
            let mut templating = self.templating();
            // SGLang leaves the start token to the server.
            templating.variables.entry("bos_token").or_insert("".into());
            templating
        });
        Ok(ShareGptSpec {
            path,
            output: either(&mut self.common.output_len, &mut self.rows.sharegpt_output_len),
            order: Order { oversample: order.oversample && !is_sglang, ..order },
            filter,
            templating,
            turns,
        })
    }

    fn sonnet(&mut self, path: PathBuf) -> SonnetSpec {
        let Self { common, prefix: flags, .. } = self;
        SonnetSpec {
            path,
            lengths: Lengths {
                input: either(&mut common.input_len, &mut flags.sonnet_input_len)
                    .unwrap_or(Tokens(550)),
                output: either(&mut common.output_len, &mut flags.sonnet_output_len)
                    .unwrap_or(Tokens(150)),
            },
            prefix: flags.sonnet_prefix_len.take().unwrap_or(Tokens(200)),
            templating: self.templating(),
        }
    }

    fn templating(&mut self) -> Templating {
        let variables = self.common.chat_template_kwargs.take().unwrap_or_default();
        Templating { skip: self.common.skip_chat_template, variables }
    }

    fn order(&mut self, usually_shuffles: bool) -> Order {
        let flags = &mut self.rows;
        let (on, off) = (take(&mut flags.shuffle), take(&mut flags.disable_shuffle));
        Order {
            shuffle: on || (usually_shuffles && !off),
            oversample: !take(&mut flags.no_oversample),
        }
    }

    fn custom(&mut self, flavour: CustomFormat, path: PathBuf) -> CustomSpec {
        let general = self.common.output_len.take().map(OutputLength::Fixed);
        let output = match general.or_else(|| self.rows.custom_output_len.take()) {
            Some(OutputLength::Fixed(length)) => Some(length),
            None if flavour == CustomFormat::Custom => Some(Tokens(256)),
            Some(OutputLength::OfRow) | None => None,
        };
        let mut templating = self.templating();
        // The text of an EB row is a finished prompt.
        templating.skip |= flavour == CustomFormat::Eb;
        // The others get the template unasked.
        self.rows.apply_chat_template &= templating.skip;
        CustomSpec {
            flavour,
            path,
            output,
            order: self.order(flavour == CustomFormat::Custom),
            templating,
        }
    }

    fn openai_batch(&mut self, path: PathBuf, server: &Server) -> BatchSpec {
        BatchSpec {
            path,
            endpoint: server.dialect().endpoint,
            keeps_models: !server.names_model(),
            output: self.common.output_len.take(),
            order: self.order(false),
        }
    }

    fn spec_bench(&mut self, path: PathBuf) -> SpecBenchSpec {
        let Self { common, questions: flags, .. } = self;
        SpecBenchSpec {
            name: "spec_bench",
            path,
            subset: None,
            category: flags.spec_bench_category.take(),
            output: either(&mut common.output_len, &mut flags.spec_bench_output_len)
                .unwrap_or(Tokens(256)),
            order: self.order(true),
            templating: self.templating(),
        }
    }

    fn speed_bench(&mut self, path: PathBuf) -> SpecBenchSpec {
        let Self { common, questions: flags, .. } = self;
        let subset = flags.speed_bench_dataset_subset.take_if(|_| !path.is_file());
        SpecBenchSpec {
            name: "speed_bench",
            path,
            subset: subset.or(Some("qualitative".to_owned())),
            category: flags.speed_bench_category.take(),
            output: either(&mut common.output_len, &mut flags.speed_bench_output_len)
                .unwrap_or(Tokens(4096)),
            order: self.order(true),
            templating: self.templating(),
        }
    }

    fn random_audio(&mut self) -> RandomAudioSpec {
        let span = self.audio.random_audio_len_sec.take().unwrap_or(Nanos::from_secs(10));
        RandomAudioSpec {
            length: ClipLength::nearest(span),
            output: either(&mut self.common.output_len, &mut self.random.random_output_len)
                .unwrap_or(Tokens(128)),
        }
    }

    fn custom_audio(&mut self, path: PathBuf) -> CustomAudioSpec {
        let least = self.audio.asr_min_audio_len_sec.take().unwrap_or_default();
        let general = self.common.output_len.take().map(OutputLength::Fixed);
        CustomAudioSpec {
            path,
            spans: least..=self.audio.asr_max_audio_len_sec.take().unwrap_or(Nanos::MAX),
            output: general.or_else(|| self.rows.custom_output_len.take()),
            order: self.order(true),
        }
    }

    fn hf(&mut self, path: PathBuf) -> HfSpec {
        let flags = &mut self.hf;
        let output = either(&mut self.common.output_len, &mut flags.hf_output_len)
            .map(HfOutput::Fixed)
            .or_else(|| flags.hf_output_column.take().map(HfOutput::Counts))
            .or_else(|| flags.hf_answer_column.take().map(HfOutput::Answers));
        HfSpec {
            location: path.to_string_lossy().into_owned(),
            name: flags.hf_name.take(),
            part: Part { subset: flags.hf_subset.take(), split: flags.hf_split.take() },
            prompt_column: flags.hf_prompt_column.take(),
            output,
            order: self.order(true),
            templating: self.templating(),
        }
    }

    fn trace(&mut self, path: PathBuf, is_usually_timed: bool) -> TraceSpec {
        let flags = &mut self.trace;
        let (on, off) = (take(&mut flags.self_timed), take(&mut flags.no_self_timed));
        let is_timed = on || (is_usually_timed && !off);
        if is_timed || is_usually_timed {
            // A trace keeps its order and never repeats, which is what these ask for.
            (self.rows.disable_shuffle, self.rows.no_oversample) = (false, false);
        }
        let speed = is_timed.then(|| flags.time_scale.take().unwrap_or(1.0));
        TraceSpec { path, speed, output: self.common.output_len.take() }
    }

    fn timed_trace(&mut self, path: PathBuf) -> TimedTraceSpec {
        let (trace, flags) = (self.trace(path, true), &mut self.trace);
        let label =
            |flag: &mut Option<String>, usual: &str| flag.take().unwrap_or(usual.to_owned());
        TimedTraceSpec {
            labels: Labels {
                time: label(&mut flags.timed_trace_label_timestamp, "timestamp"),
                input: label(&mut flags.timed_trace_label_input_length, "input_length"),
                output: label(&mut flags.timed_trace_label_output_length, "output_length"),
                hashes: label(&mut flags.timed_trace_label_hash_ids, "hash_ids"),
            },
            block: flags.timed_trace_chunk_hash_size.take(),
            unit: flags.timed_trace_sec_multiplier.take_if(|_| trace.speed.is_some()),
            trace,
        }
    }
}

fn turn_range(least: usize, most: usize) -> Built<RangeInclusive<usize>> {
    (least <= most).then_some(least..=most).ok_or(DatasetUsageError::Turns { least, most })
}

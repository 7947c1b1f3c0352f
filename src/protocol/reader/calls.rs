//! Assembles the tool calls of one choice. It decides which call each fragment belongs to, and
//! whether the fragment is new.
//!
//! Indexes and ids are not enough to decide that. Some servers give every call the index 0 or no
//! id, some repeat the name with each piece, and some send a call again in full once it is
//! complete.

use crate::protocol::delta::{CallPart, Channel, Fragment};
use crate::protocol::small_list::SmallList;
use crate::record::{EscapedText, FirstCall, Instant, ToolCall};

/// Calls beyond this many are merged into the last one, which bounds the cost of searching them.
const MAX_CALLS: usize = 128;

/// The parts of one call that one event holds.
#[derive(Clone, Copy, Debug, Default)]
struct Piece<'a> {
    index: Option<u32>,
    id: &'a str,
    name: &'a str,
    arguments: Option<Fragment<'a>>,
}

/// A tool call as far as it has arrived.
#[derive(Debug, Default)]
struct Call {
    index: Option<u32>,
    id: String,
    name: String,
    arguments: Vec<u8>,
    /// The arguments came as a JSON object, and not inside a string.
    is_object: bool,
    /// How many events held some of the arguments.
    pieces: u64,
}

#[derive(Debug, Default)]
pub struct Calls {
    all: Vec<Call>,
    pub first: Option<FirstCall>,
}

impl Calls {
    /// Adds the tool-call fragments of one event, and copies to `new` the ones that have not
    /// arrived before.
    pub fn add<'a>(
        &mut self,
        fragments: &SmallList<Fragment<'a>>,
        form: CallForm,
        at: Instant,
        new: &mut SmallList<Fragment<'a>>,
    ) {
        for (nth, mut piece) in pieces(fragments).enumerate() {
            let known = match form {
                CallForm::Pieces if self.all.iter().any(|call| call.is_repeated_by(&piece)) => {
                    continue;
                }
                CallForm::Pieces => self
                    .latest_with_index(piece.index)
                    .filter(|at| self.all[*at].is_continued_by(&piece)),
                CallForm::WholeCalls => self.call_of_snapshot(&piece),
                CallForm::AllCalls => Some(nth).filter(|nth| *nth < self.all.len()),
            };
            // A snapshot of a known call counts only if it extends the arguments, and then it
            // replaces them.
            if let Some(call) =
                known.map(|at| &mut self.all[at]).filter(|_| form != CallForm::Pieces)
            {
                if piece.text().strip_prefix(&call.arguments[..]).is_none_or(<[u8]>::is_empty) {
                    continue;
                }
                if call.pieces == 0 {
                    (piece.id, piece.name) = ("", "");
                }
                call.arguments.clear();
            }
            self.add_piece(known, &piece, at);
            let named =
                [(CallPart::Id, piece.id), (CallPart::Name, piece.name)].map(|(part, escaped)| {
                    Fragment { channel: Channel::Call(part, piece.index), escaped }
                });
            let parts = named.into_iter().filter(|fragment| !fragment.escaped.is_empty());
            parts.chain(piece.arguments).for_each(|fragment| new.push(fragment));
        }
    }

    /// Adds an event that holds nothing but more arguments. This is the fast path's version of
    /// [`Self::add`].
    #[inline]
    pub fn add_arguments(
        &mut self,
        part: CallPart,
        index: Option<u32>,
        arguments: &[u8],
        at: Instant,
    ) {
        if let Some(known) = self.latest_with_index(index) {
            self.all[known].is_object = part == CallPart::Object;
            self.extend(known, arguments, at);
        }
    }

    pub fn into_list(self) -> Vec<ToolCall> {
        let whole = |call: Call| {
            let [id, name, arguments] =
                [call.id.into_bytes(), call.name.into_bytes(), call.arguments]
                    .map(EscapedText::from);
            ToolCall { id, name, arguments, is_object: call.is_object }
        };
        self.all.into_iter().map(whole).collect()
    }

    /// Adds `piece` to the call at position `known`, or starts a new call.
    fn add_piece(&mut self, known: Option<usize>, piece: &Piece<'_>, at: Instant) {
        self.first.get_or_insert(FirstCall { begun: at, last_argument: at });
        if known.is_none() && self.all.len() < MAX_CALLS {
            self.all.push(Call { index: piece.index, ..Call::default() });
        }
        let place = known.unwrap_or(self.all.len() - 1);
        let call = &mut self.all[place];
        if call.id.is_empty() {
            call.id += piece.id;
        }
        if call.name != piece.name {
            call.name += piece.name;
        }
        if let Some(arguments) = piece.arguments {
            call.is_object = matches!(arguments.channel, Channel::Call(CallPart::Object, _));
            self.extend(place, arguments.escaped.as_bytes(), at);
        }
    }

    #[inline]
    fn extend(&mut self, place: usize, arguments: &[u8], at: Instant) {
        let call = &mut self.all[place];
        call.arguments.extend_from_slice(arguments);
        call.pieces += 1;
        if let Some(first) = self.first.as_mut().filter(|_| place == 0) {
            first.last_argument = at;
        }
    }

    /// Finds the latest call with this `index`, or the latest of all calls if there is no index.
    #[inline]
    fn latest_with_index(&self, index: Option<u32>) -> Option<usize> {
        self.all.iter().rposition(|call| index.is_none() || call.index == index)
    }

    /// Finds the call that a snapshot repeats. Servers often change or omit the index and the id
    /// when they send a call again, so the search falls back to the name and the arguments.
    fn call_of_snapshot(&self, piece: &Piece<'_>) -> Option<usize> {
        let is_alike = |call: &Call| {
            piece.name.is_empty()
                || (call.name == piece.name && (call.pieces == 0 || call.arguments == piece.text()))
        };
        let by_slot =
            self.all.iter().rposition(|call| call.index.is_some() && call.index == piece.index);
        let by_id = || self.all.iter().position(|call| !call.id.is_empty() && call.id == piece.id);
        by_slot.or_else(by_id).or_else(|| {
            let is_further = |call: &Call| call.pieces == 1 && call.has_other_id(piece);
            self.all.iter().rposition(|call| is_alike(call) && !is_further(call))
        })
    }
}

/// How an event presents its tool calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallForm {
    /// Each call holds only its new part.
    Pieces,
    /// Each call holds everything that has been generated of it so far.
    WholeCalls,
    /// The event lists all the calls of the choice, complete and in order.
    AllCalls,
}

impl Call {
    fn has_other_id(&self, piece: &Piece<'_>) -> bool {
        !self.id.is_empty() && !piece.id.is_empty() && self.id != piece.id
    }

    /// Whether `piece` is this finished call, sent again in full. A model may really make the same
    /// call twice, so a call that arrived in one piece counts as repeated only if the id matches.
    fn is_repeated_by(&self, piece: &Piece<'_>) -> bool {
        let has_its_id = !self.id.is_empty() && self.id == piece.id;
        self.name == piece.name
            && !piece.name.is_empty()
            && self.is_closed()
            && self.arguments == piece.text()
            && (has_its_id
                || (self.pieces > 1 && self.index == piece.index && !self.has_other_id(piece)))
    }

    /// Whether `piece`, which has this call's index or none, continues this call instead of
    /// starting a new one.
    fn is_continued_by(&self, piece: &Piece<'_>) -> bool {
        let opens = piece.text().first().is_none_or(|first| *first == b'{');
        match (piece.id, piece.name) {
            ("", "") => true,
            (id, _) if !id.is_empty() && id == self.id => true,
            _ if self.pieces > 0 => !(opens && (self.is_closed() || self.has_other_id(piece))),
            (_, "") => !self.has_other_id(piece),
            // A name may arrive in pieces, but only under an index.
            _ => self.name.is_empty() || (piece.index.is_some() && !self.has_other_id(piece)),
        }
    }

    /// Whether the arguments look like a complete JSON object.
    fn is_closed(&self) -> bool {
        self.arguments.trim_ascii_end().ends_with(b"}")
    }
}

impl Piece<'_> {
    fn text(&self) -> &[u8] {
        self.arguments.map_or(b"", |arguments| arguments.escaped.as_bytes())
    }
}

/// Groups an event's fragments by call. A new call starts where the index changes, or where the
/// order of id, name and arguments starts again.
fn pieces<'a>(fragments: &SmallList<Fragment<'a>>) -> impl Iterator<Item = Piece<'a>> {
    let parts = fragments.iter().filter_map(|fragment| match fragment.channel {
        Channel::Call(part, index) => Some((part, index, *fragment)),
        _ => None,
    });
    let mut parts = parts.peekable();
    std::iter::from_fn(move || {
        let mut piece = Piece { index: parts.peek()?.1, ..Piece::default() };
        let mut latest = None;
        while let Some((part, _, fragment)) =
            parts.next_if(|(part, index, _)| Some(*part) > latest && *index == piece.index)
        {
            latest = Some(part);
            match part {
                CallPart::Id => piece.id = fragment.escaped,
                CallPart::Name => piece.name = fragment.escaped,
                CallPart::Arguments | CallPart::Object => piece.arguments = Some(fragment),
            }
        }
        Some(piece)
    })
}

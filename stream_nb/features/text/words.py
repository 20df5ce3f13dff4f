"""Second pass: characters become words, with links, spaced or stretched letters and leetspeak resolved."""

from stream_nb.features.text import leetspeak
from stream_nb.features.text.characters import (
    CODE,
    IN_TOKEN,
    JOINS_LEFT,
    JOINS_RIGHT,
    LETTER,
    MARK,
    UNSPACED,
    Characters,
)
from stream_nb.features.text.hashing import hash_word
from stream_nb.features.text.links import COLON, DOT, HYPHEN, SLASH, account_end, find_link, may_start_link
from stream_nb.features.text.spacing import SPACED_OUT, close_gaps, guess_words, runs_on, spaced_run
from stream_nb.features.text.workspace import Workspace
from stream_nb.native.bits import list_bits
from stream_nb.native.intrinsics import BLOCK, differing, flagged, matching
from stream_nb.native.jit import inlined, jit_helper, signed, unsigned

_STRIDE = BLOCK - 4  # blocks overlap, since the tests on a character look at the next few


@inlined
def find_words(work: Workspace, size: int, room: int, as_seen: bool) -> tuple[int, int]:
    """Write each word's span and hash to the workspace, and then the guesses at words within run-on letters.

    Return the numbers of words and of guesses. Guesses beyond `room` are counted, but not written.
    """
    chars, origins, begins, ends, alerts, hashes = work
    found = _split(work, size, as_seen)
    kept = word = alert = run_ons = leet_words = no_link_before = no_spacing_before = unspaced_begin = signed(0)
    unspaced_end = signed(-1)
    enough = SPACED_OUT
    while word < found:
        begin, end = signed(begins[unsigned(word)]), signed(ends[unsigned(word)])
        word += 1
        if alerts[unsigned(alert)] < end:
            host_begin = host_end = begin
            if end >= no_link_before and chars[begin] & JOINS_LEFT and may_start_link(chars, end):
                host_begin, host_end, no_link_before = find_link(chars, begin, end, as_seen)
            if host_end > host_begin:
                begin, end = host_begin, host_end
                while word < found and begins[word] < no_link_before:
                    word += 1
                if as_seen:
                    end, with_host = account_end(chars, begin, host_end)
                    if with_host:
                        begins[kept], ends[kept], hashes[kept] = begin, host_end, hash_word(chars, begin, host_end)
                        kept += 1
                    elif end > host_end:
                        # Like an unspaced word, it gets no 4-grams: they would make all accounts on a host alike.
                        chars[begin] = chars[begin] & ~JOINS_LEFT | UNSPACED
            elif chars[begin] & UNSPACED:
                # One such letter says too little, so the words are the overlapping pairs.
                follows = begin == unspaced_end
                previous_begin, unspaced_begin, unspaced_end = unspaced_begin, begin, end
                if follows:
                    begin = previous_begin
                elif chars[end] & UNSPACED:
                    continue
            else:
                if word > no_spacing_before:
                    stop, score = spaced_run(work, word - 1, found)
                    if score >= enough:
                        if runs_on(work, word - 1, stop, size):
                            alerts[run_ons] = kept  # reuses the slot of an alert that has been handled
                            run_ons += 1
                            alert = max(alert, run_ons)
                        end = close_gaps(work, word - 1, stop)
                        word = stop
                        enough = 1  # in a document that spaces its letters, short words are spaced too
                    else:
                        no_spacing_before = stop - 1
                if as_seen and end - begin > 2 and leetspeak.classify(chars, begin, end) == leetspeak.EVIDENT:
                    leetspeak.respell(chars, begin, end)
                    leet_words += 1
                end = _unstretch(chars, origins, begin, end)
            while alerts[unsigned(alert)] < ends[unsigned(word - 1)]:
                alert += 1
        begins[unsigned(kept)], ends[unsigned(kept)], hashes[unsigned(kept)] = begin, end, hash_word(chars, begin, end)
        kept += 1
    if leet_words * leetspeak.WORDS_PER_EVIDENT >= kept:
        _respell_all(work, kept)
    total = kept
    for run_on in range(run_ons):
        total = guess_words(work, signed(alerts[run_on]), total, room)
    return kept, total - kept


@jit_helper
def _respell_all(work: Workspace, words: int) -> None:
    """Read every word that may be leetspeak as such."""
    for word in range(words):
        begin, end = signed(work.begins[word]), signed(work.ends[word])
        if leetspeak.classify(work.chars, begin, end) != leetspeak.PLAIN:
            leetspeak.respell(work.chars, begin, end)
            end = _unstretch(work.chars, work.origins, begin, end)
            work.ends[word], work.hashes[word] = end, hash_word(work.chars, begin, end)


@inlined
def _split(work: Workspace, size: int, as_seen: bool) -> int:
    """Write the spans of the tokens and the positions of the alerts, and return the number of tokens.

    It takes a block at a time, with one bit per character, so that no branch depends on a word's length.
    """
    chars, _, begins, ends, alerts, _ = work
    begun = ended = alerted = joined_to_last_block = signed(0)
    for base in range(0, size, _STRIDE):
        inside = (1 << min(size - base, _STRIDE)) - 1
        in_token, joins_left = flagged(chars, base, IN_TOKEN) & inside, flagged(chars, base, JOINS_LEFT)
        joins_next = flagged(chars, base, JOINS_RIGHT) & joins_left >> 1
        firsts, lasts = in_token & ~(joins_next << 1 | joined_to_last_block), in_token & ~joins_next
        joined_to_last_block = joins_next >> (_STRIDE - 1) & 1
        begun = list_bits(firsts, base, begins, begun)
        ended = list_bits(lasts, base + 1, ends, ended)

        repeated, marks = ~differing(chars, base, CODE), flagged(chars, base, MARK)
        letters = flagged(chars, base, LETTER)
        stretched = repeated & repeated >> 1 & letters
        dotted = (matching(chars, base, -1, DOT) | matching(chars, base, -1, HYPHEN)) & joins_left >> 1
        scheme = matching(chars, base, -1, COLON) & matching(chars, base, -1, SLASH) >> 1
        linked = joins_left & (dotted | scheme) >> 1
        before_long_word = joins_left >> 2 & joins_left >> 3 & ~marks >> 3
        lone = firsts & joins_left & (lasts & ~before_long_word | marks >> 1)
        unusual = stretched | linked | lone | flagged(chars, base, UNSPACED)
        digits = joins_left & ~letters & ~marks
        if as_seen:  # a letter, then one or two digits and a letter, or then a doubled digit
            leet = digits >> 1 & (letters >> 2 | digits >> 2 & (letters >> 3 | repeated >> 1))
            unusual |= (letters | marks) & leet
        alerted = list_bits(unusual & inside, base, alerts, alerted)
    alerts[alerted] = size
    return begun


@jit_helper
def _unstretch(chars: Characters, origins: Characters, begin: int, end: int) -> int:
    """Shorten three or more of a letter to one, and return the word's new end. A word such as "www" keeps three."""
    kept = index = begin
    last_origin = origins[end - 1]
    while index < end:
        stop = index + 1
        while stop < end and chars[index] & LETTER and not (chars[stop] ^ chars[index]) & CODE:
            stop += 1
        copies = stop - index
        if copies >= 3:
            copies = 3 if copies == end - begin else 1
        for _ in range(copies):
            chars[kept], origins[kept] = chars[index], origins[index]
            kept += 1
        index = stop
    origins[kept - 1] = last_origin
    return kept

#include "test.h"

/* The zeros at the end vary, so a packed frame takes one, two or three chunks. */
Frame frame_of(u64 number) {
    Frame frame = {0};
    for (u64 at = 0; at <= number % WORDS; at++) frame.words[at] = (number + 1) * 0x9e3779b97f4a7c15 + at;
    return frame;
}

Frame next_frame_of(u64 number) { return frame_of(is_terminal(number) ? ~number : number + 1); }

bool is_frame(const Frame *frame, Frame expected) { return !memcmp(frame, &expected, sizeof expected); }

size_t string_of(u64 number, char *to) {
    size_t length = number % 4 ? number * 37 % LONGEST_STRING : 0;
    for (size_t at = 0; at < length; at++) to[at] = (char)(number + at * 3);
    return length;
}

Note note_of(u64 number, u64 salt) {
    Note annotation = {{salt}};
    for (u64 at = 1; at < NOTE_WORDS; at++) annotation.words[at] = salt ^ (number + at);
    return annotation;
}

bool is_note_of(const Note *annotation, u64 number) {
    Note expected = note_of(number, annotation->words[0]);
    return !memcmp(annotation, &expected, sizeof expected);
}

/* In place of LZ4, which a cross compiler does not come with: drops the zeros at the end. */
static int pack(const Codec *codec, const char *from, char *to, int size, int room) {
    (void)codec;
    CHECK(size <= room);
    while (size > 1 && !from[size - 1]) size--;
    memcpy(to, from, (size_t)size);
    return size;
}

static int unpack_frame(const Codec *codec, const char *from, char *to, int size, int room) {
    (void)codec;
    CHECK(size <= room);
    memcpy(to, from, (size_t)size);
    memset(to + size, 0, (size_t)(room - size));
    return room;
}

const Codec FRAME_CODEC = {pack, unpack_frame};

void note_filter_open(NoteFilter *own, const Ring *ring) {
    own->term = (Term){.what = HAS_ANNOTATION, .column = &ring->annotations[NOTE], .kind = 'b', .low = true};
    own->filter = (Filter){.ring = ring, .term_count = 1, .terms = &own->term};
    filter_finish(&own->filter);
}

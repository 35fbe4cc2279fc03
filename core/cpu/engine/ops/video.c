/* The video instructions, scalar and SIMD. Each operand of a scalar one is a word, half or byte. */
#include "cpu/engine/decode/families.h"
#include "cpu/engine/state/machine.h"

enum operation {
    ADD,
    SUBTRACT,
    DIFFERENCE,
    MINIMUM,
    MAXIMUM,
    AVERAGE,
    COMPARE,
    SHIFT_LEFT,
    SHIFT_RIGHT,
    MULTIPLY_ADD
};
enum secondary { NO_SECONDARY = -1, THEN_ADD, THEN_MIN, THEN_MAX };

__extension__ typedef __int128 int128;

/* The `bits`-wide pieces of a word, or for SIMD of the pair b:a, that make up an operand. */
struct selection {
    uint8_t bits;
    uint8_t pieces[4];
    bool is_signed;
    bool negated;
};

struct video {
    enum operation operation;
    enum secondary secondary;
    uint32_t elements;
    uint32_t written; /* SIMD: a bit for each element */
    struct selection d, a, b, c;
    int relation;
    int scale;
    bool saturates;
    bool wraps;
    bool plus_one;
};

static int64_t selected(const struct selection *selection, uint64_t word, uint32_t element)
{
    uint64_t piece = word >> selection->pieces[element] * selection->bits;
    int64_t value = selection->is_signed ? sign_extend(piece, selection->bits)
                                         : (int64_t)low_bits(piece, selection->bits);
    return selection->negated ? -value : value;
}

static int128 operate(const struct video *video, int64_t a, int64_t b, uint32_t c)
{
    bool relations[] = {a == b, a != b, a<b, a <= b, a> b, a >= b};
    int64_t shift = video->wraps ? b & 31 : b > 32 ? 32 : b;
    switch (video->operation) {
    case ADD:
        return a + b;
    case SUBTRACT:
        return a - b;
    case DIFFERENCE:
        return a < b ? b - a : a - b;
    case MINIMUM:
        return a < b ? a : b;
    case MAXIMUM:
        return a > b ? a : b;
    case AVERAGE:
        return (a + b + (a + b >= 0)) >> 1;
    case COMPARE:
        return relations[video->relation];
    case SHIFT_LEFT:
        return (int128)a * ((int128)1 << shift);
    case SHIFT_RIGHT:
        return a >> shift;
    default:
        return ((int128)a * b + selected(&video->c, c, 0) + video->plus_one) >> video->scale;
    }
}

static int64_t saturated(const struct video *video, int128 value)
{
    int64_t highest = (int64_t)low_bits(UINT64_MAX, video->d.bits - video->d.is_signed);
    int64_t lowest = video->d.is_signed ? ~highest : 0;
    return (int64_t)(!video->saturates ? value : value < lowest ? lowest : value > highest ? highest : value);
}

static uint32_t merged(uint32_t into, int64_t value, uint32_t bits, uint32_t piece)
{
    uint32_t field = (uint32_t)low_bits(UINT64_MAX, bits) << piece * bits;
    return (into & ~field) | ((uint32_t)value << piece * bits & field);
}

static uint32_t compute_lane(const struct video *video, uint32_t a, uint32_t b, uint32_t c)
{
    if (video->elements == 1) {
        int64_t value =
            saturated(video, operate(video, selected(&video->a, a, 0), selected(&video->b, b, 0), c));
        int64_t other = selected(&video->c, c, 0);
        int64_t results[] = {value + other, value < other ? value : other, value > other ? value : other};
        return video->secondary == NO_SECONDARY ? merged(c, value, video->d.bits, video->d.pieces[0])
                                                : (uint32_t)results[video->secondary];
    }
    uint64_t both = a | (uint64_t)b << 32;
    EACH_LANE (i, video->written) {
        int64_t value =
            saturated(video, operate(video, selected(&video->a, both, i), selected(&video->b, both, i), 0));
        c = video->secondary == THEN_ADD ? c + (uint32_t)value : merged(c, value, video->d.bits, i);
    }
    return c;
}

static void run_video(struct warp *warp, const struct step *step)
{
    EACH_LANE (lane, warp->mask)
        operand(warp, step, 0)[lane] = compute_lane(step->detail, input(warp, step, 0)[lane],
                                                    input(warp, step, 1)[lane], input(warp, step, 2)[lane]);
}

/* Reads a selector such as .b2 or .h10, whose last digit is for element 0. Returns how many digits it has. */
static uint32_t read_selector(struct decoder *d, const struct video *video, struct ptx_operand *operand,
                              struct selection *selection)
{
    uint32_t digits = operand->selector_length > 2 && !operand->component ? operand->selector_length - 2u : 0;
    const char *end = text_end(operand->text);
    if (digits && video->elements == 1)
        selection->bits = end[-(int)digits - 1] == 'b' ? 8 : 16;
    require(d, digits <= video->elements, "a selector is too long");
    for (uint32_t i = 0; i < digits && !d->failed; i++) {
        selection->pieces[i] = (uint8_t)(end[-1 - (int)i] - '0');
        require(d, selection->pieces[i] * selection->bits < (video->elements == 1 ? 32 : 64),
                "a selector is out of range");
    }
    selection->negated = operand->negated;
    operand->negated = false;
    operand->selector_length = 0;
    return digits;
}

static void take_modifiers(struct decoder *d, struct video *video)
{
    bool compares = video->operation == COMPARE,
         shifts = video->operation == SHIFT_LEFT || video->operation == SHIFT_RIGHT;
    video->d.is_signed = !compares && is_signed(take_type(d, WORD_INTEGER_TYPES));
    video->a.is_signed = is_signed(take_type(d, WORD_INTEGER_TYPES));
    video->b.is_signed = is_signed(take_type(d, shifts ? TYPE(U32) : WORD_INTEGER_TYPES));
    video->saturates = !compares && take(d, "sat");
    video->wraps = shifts && take_choice(d, "clamp wrap") == 1;
    video->relation = compares ? take_choice(d, "eq ne lt le gt ge") : 0;
    require(d, video->relation >= 0, "expected a comparison");
    video->secondary = take_choice(d, video->operation == MULTIPLY_ADD ? ""
                                      : video->elements == 1           ? "add min max"
                                                                       : "add");
    if (video->operation == MULTIPLY_ADD) {
        int scale = take_choice(d, "shr7 shr15");
        video->scale = scale < 0 ? 0 : scale ? 15 : 7;
        video->plus_one = take(d, "po");
    }
}

static struct video video_named(struct text name)
{
    static const char *const stems[] = {"vadd",  "vsub", "vabsdiff", "vmin", "vmax",
                                        "vavrg", "vset", "vshl",     "vshr", "vmad"};
    char last = text_end(name)[-1];
    struct video video = {.elements = last == '2' ? 2 : last == '4' ? 4 : 1};
    while (!text_starts(name, stems[video.operation]))
        video.operation++;
    video.written = (1u << video.elements) - 1;
    video.d.bits = video.a.bits = video.b.bits = (uint8_t)(32 / video.elements);
    video.c.bits = 32;
    for (uint32_t i = 0; video.elements > 1 && i < video.elements; i++) {
        video.a.pieces[i] = (uint8_t)i;
        video.b.pieces[i] = (uint8_t)(video.elements + i);
    }
    return video;
}

void decode_video(struct decoder *d)
{
    struct video video = video_named(text_of(ptx_ops[d->opcode->op].name));
    take_modifiers(d, &video);
    if (!expect_operands(
            d,
            video.elements > 1 || video.operation == MULTIPLY_ADD || video.secondary != NO_SECONDARY ? 4 : 3,
            4))
        return;
    struct selection *selections[] = {&video.d, &video.a, &video.b, &video.c};
    row_id rows[4] = {[3] = ROW_ZERO};
    for (uint32_t i = 0; i < d->statement->operand_count; i++) {
        struct ptx_operand operand = d->operands[i];
        uint32_t digits = read_selector(d, &video, &operand, selections[i]);
        rows[i] = (i ? source_of : destination_of)(d, &operand, PTX_B32).low;
        video.written = i == 0 && digits ? 0 : video.written;
        for (uint32_t digit = 0; i == 0 && digit < digits && !d->failed; digit++)
            video.written |= 1u << (video.d.pieces[digit] & (video.elements - 1));
    }
    if (video.operation == MULTIPLY_ADD)
        video.d.is_signed =
            video.a.is_signed || video.b.is_signed || video.a.negated != video.b.negated || video.c.negated;
    video.c.is_signed = video.d.is_signed;
    const void *detail = keep_detail(d, &video, sizeof video);
    emit(d, STEP_MASKED, run_video, ROWS(rows[0]), ROWS(rows[1], rows[2], rows[3]))->detail = detail;
}

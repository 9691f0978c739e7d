/* A small block compressor: LZ77 matches under canonical Huffman codes, with a CRC-32 for each block.
 *
 * Run with no arguments, it packs and unpacks generated inputs, and prints each one's packed size and checksum.
 */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 1 << 15, HASH_BITS = 13, MIN_MATCH = 3, MAX_MATCH = 258, MAX_CHAIN = 48, MAX_BITS = 15 };
enum { END = 256, LENGTH_CLASSES = 9, SYMBOLS = END + 1 + LENGTH_CLASSES, DISTANCE_CLASSES = 16 };

typedef struct { uint8_t *data; size_t size, capacity; uint32_t pending; int count; } Writer;
typedef struct { const uint8_t *data; size_t size, at; uint32_t pending; int count, overrun; } Reader;
typedef struct { uint16_t length, distance; } Token; /* With no distance, length is a literal byte. */
typedef struct { uint8_t lengths[SYMBOLS]; uint16_t codes[SYMBOLS], counts[MAX_BITS + 1], sorted[SYMBOLS]; } Code;

static uint32_t crc32(const uint8_t *data, size_t size) {
    static uint32_t table[256];
    if (!table[1]) {
        for (uint32_t byte = 0; byte < 256; byte++) {
            uint32_t remainder = byte;
            for (int bit = 0; bit < 8; bit++) remainder = remainder >> 1 ^ (remainder & 1 ? 0xedb88320u : 0);
            table[byte] = remainder;
        }
    }
    uint32_t crc = ~0u;
    while (size--) crc = crc >> 8 ^ table[(crc ^ *data++) & 255];
    return ~crc;
}

static void put(Writer *out, uint32_t bits, int count) {
    out->pending = out->pending << count | bits;
    for (out->count += count; out->count >= 8; out->count -= 8) {
        if (out->size == out->capacity) {
            out->capacity = 2 * out->capacity + 256;
            if (!(out->data = realloc(out->data, out->capacity))) abort();
        }
        out->data[out->size++] = (uint8_t)(out->pending >> (out->count - 8));
    }
}

static uint32_t get(Reader *in, int count) {
    for (; in->count < count; in->count += 8) {
        in->overrun |= in->at == in->size;
        in->pending = in->pending << 8 | (in->overrun ? 0 : in->data[in->at++]);
    }
    in->count -= count;
    return in->pending >> in->count & ((1u << count) - 1);
}

/* A number is sent as its width in bits, and then the bits below its highest. */
static int class_of(unsigned number) {
    int width = 0;
    while (number >> width) width++;
    return width;
}

static void put_rest(Writer *out, unsigned number) {
    const int width = class_of(number);
    if (width > 1) put(out, number - (1u << (width - 1)), width - 1);
}

static unsigned get_rest(Reader *in, int width) { return width ? 1u << (width - 1) | get(in, width - 1) : 0; }

static void choose_lengths(Code *code, const uint32_t *frequencies, int symbols) {
    for (int shift = 0, longest = MAX_BITS + 1; longest > MAX_BITS; shift++) {
        uint32_t weights[2 * SYMBOLS];
        int parents[2 * SYMBOLS], nodes = symbols;
        for (int i = 0; i < symbols; i++) weights[i] = frequencies[i] ? (frequencies[i] >> shift) + 1 : 0;
        for (int i = 0; i < 2 * symbols; i++) parents[i] = -1;
        for (;;) {
            int first = -1, second = -1;
            for (int i = 0; i < nodes; i++) {
                if (!weights[i] || parents[i] >= 0) continue;
                if (first < 0 || weights[i] < weights[first]) second = first, first = i;
                else if (second < 0 || weights[i] < weights[second]) second = i;
            }
            if (second < 0) break;
            weights[nodes] = weights[first] + weights[second];
            parents[first] = parents[second] = nodes++;
        }
        longest = 0;
        for (int i = 0; i < symbols; i++) {
            int depth = 0;
            for (int node = i; parents[node] >= 0; node = parents[node]) depth++;
            code->lengths[i] = (uint8_t)(depth ? depth : frequencies[i] > 0);
            if (depth > longest) longest = depth;
        }
    }
}

static void assign_codes(Code *code, int symbols) {
    unsigned next = 0, rank = 0;
    for (int length = 1; length <= MAX_BITS; length++, next <<= 1) {
        code->counts[length] = 0;
        for (int i = 0; i < symbols; i++) {
            if (code->lengths[i] != length) continue;
            code->codes[i] = (uint16_t)next++;
            code->sorted[rank++] = (uint16_t)i;
            code->counts[length]++;
        }
    }
}

static void put_code(Writer *out, Code *code, const uint32_t *frequencies, int symbols) {
    choose_lengths(code, frequencies, symbols);
    assign_codes(code, symbols);
    for (int i = 0; i < symbols; i++) {
        const int repeats = i > 0 && code->lengths[i] == code->lengths[i - 1];
        put(out, repeats, 1);
        if (!repeats) put(out, code->lengths[i], 4);
    }
}

static void get_code(Reader *in, Code *code, int symbols) {
    for (int i = 0; i < symbols; i++) code->lengths[i] = get(in, 1) && i > 0 ? code->lengths[i - 1] : get(in, 4);
    assign_codes(code, symbols);
}

static void put_symbol(Writer *out, const Code *code, int symbol) {
    put(out, code->codes[symbol], code->lengths[symbol]);
}

static int get_symbol(Reader *in, const Code *code) {
    unsigned bits = 0, first = 0, rank = 0;
    for (int length = 1; length <= MAX_BITS; length++) {
        bits = bits << 1 | get(in, 1);
        if (bits - first < code->counts[length]) return code->sorted[rank + bits - first];
        rank += code->counts[length];
        first = (first + code->counts[length]) << 1;
    }
    return -1;
}

static unsigned hash(const uint8_t *at) { return (at[0] << 16 | at[1] << 8 | at[2]) * 2654435761u >> (32 - HASH_BITS); }

static Token longest_match(const uint8_t *data, int size, int at, const int *heads, const int *earlier) {
    Token best = {0, 0};
    const int most = size - at < MAX_MATCH ? size - at : MAX_MATCH;
    if (most < MIN_MATCH) return best;
    for (int from = heads[hash(data + at)], tries = 0; from >= 0 && tries < MAX_CHAIN; from = earlier[from], tries++) {
        int length = 0;
        while (length < most && data[from + length] == data[at + length]) length++;
        if (length >= MIN_MATCH && length > best.length) best = (Token){(uint16_t)length, (uint16_t)(at - from)};
    }
    return best;
}

static int tokenise(const uint8_t *data, int size, Token *tokens) {
    static int heads[1 << HASH_BITS], earlier[BLOCK];
    int count = 0;
    for (int i = 0; i < 1 << HASH_BITS; i++) heads[i] = -1;
    for (int at = 0; at < size;) {
        const Token match = longest_match(data, size, at, heads, earlier);
        const int worth_it = match.length && longest_match(data, size, at + 1, heads, earlier).length <= match.length;
        tokens[count++] = worth_it ? match : (Token){data[at], 0};
        for (const int end = at + (worth_it ? match.length : 1); at < end; at++) {
            if (at + MIN_MATCH > size) continue;
            earlier[at] = heads[hash(data + at)];
            heads[hash(data + at)] = at;
        }
    }
    return count;
}

static int symbol_of(Token token) { return token.distance ? END + 1 + class_of(token.length - MIN_MATCH) : token.length; }

static void pack_block(Writer *out, const uint8_t *data, int size) {
    static Token tokens[BLOCK];
    uint32_t of_symbols[SYMBOLS] = {[END] = 1}, of_distances[DISTANCE_CLASSES] = {0};
    const int count = tokenise(data, size, tokens);
    for (int i = 0; i < count; i++) {
        of_symbols[symbol_of(tokens[i])]++;
        if (tokens[i].distance) of_distances[class_of(tokens[i].distance - 1)]++;
    }
    Code symbols, distances;
    put_code(out, &symbols, of_symbols, SYMBOLS);
    put_code(out, &distances, of_distances, DISTANCE_CLASSES);
    for (int i = 0; i < count; i++) {
        put_symbol(out, &symbols, symbol_of(tokens[i]));
        if (!tokens[i].distance) continue;
        put_rest(out, tokens[i].length - MIN_MATCH);
        put_symbol(out, &distances, class_of(tokens[i].distance - 1));
        put_rest(out, tokens[i].distance - 1);
    }
    put_symbol(out, &symbols, END);
    const uint32_t crc = crc32(data, size);
    put(out, crc >> 16, 16);
    put(out, crc & 0xffff, 16);
}

static long unpack_block(Reader *in, uint8_t *data, size_t room) {
    Code symbols, distances;
    get_code(in, &symbols, SYMBOLS);
    get_code(in, &distances, DISTANCE_CLASSES);
    size_t size = 0;
    for (int symbol; (symbol = get_symbol(in, &symbols)) != END;) {
        if (symbol < 0 || in->overrun || size == room) return -1;
        if (symbol < END) {
            data[size++] = (uint8_t)symbol;
            continue;
        }
        size_t length = MIN_MATCH + get_rest(in, symbol - END - 1);
        const int width = get_symbol(in, &distances);
        if (width < 0) return -1;
        const size_t distance = 1 + get_rest(in, width);
        if (distance > size || length > room - size) return -1;
        for (; length--; size++) data[size] = data[size - distance];
    }
    const uint32_t high = get(in, 16);
    return (high << 16 | get(in, 16)) == crc32(data, size) ? (long)size : -1;
}

/* The caller frees the result. */
uint8_t *pack(const uint8_t *data, size_t size, size_t *packed_size) {
    Writer out = {0};
    for (size_t at = 0; at < size; at += BLOCK) {
        put(&out, 1, 1);
        pack_block(&out, data + at, size - at < BLOCK ? (int)(size - at) : BLOCK);
    }
    put(&out, 0, 8);
    *packed_size = out.size;
    return out.data;
}

/* Gives the size, or -1 if the input is damaged or does not fit. */
long unpack(const uint8_t *packed, size_t packed_size, uint8_t *data, size_t room) {
    Reader in = {.data = packed, .size = packed_size};
    size_t size = 0;
    while (get(&in, 1)) {
        const long added = unpack_block(&in, data + size, room - size);
        if (added < 0) return -1;
        size += added;
    }
    return in.overrun ? -1 : (long)size;
}

static void generate(uint8_t *data, size_t size, int kind) {
    static const char *const words[] = {"route ", "knob ", "trial ", "the ", "study\n", "of ", "builds ", "a "};
    uint32_t state = 1 + kind;
    for (size_t at = 0; at < size;) {
        state = state * 1664525 + 1013904223;
        switch (kind) {
        case 0:
            for (const char *letter = words[state >> 29]; *letter && at < size;) data[at++] = *letter++;
            break;
        case 1:
            for (int run = state >> 23; run >= 0 && at < size; run--) data[at++] = state >> 12 & 7;
            break;
        case 2:
            data[at++] = (uint8_t)class_of(state >> 4);
            break;
        default:
            data[at++] = state >> 24;
        }
    }
}

int main(void) {
    static const size_t sizes[] = {0, 1, 1000, 70000};
    static uint8_t original[70000], restored[70000];
    for (int test = 0; test < 16; test++) {
        const size_t size = sizes[test % 4];
        size_t packed_size;
        generate(original, size, test / 4);
        uint8_t *packed = pack(original, size, &packed_size);
        const long restored_size = unpack(packed, packed_size, restored, sizeof restored);
        const int survives = restored_size == (long)size && !memcmp(original, restored, size);
        const int notices_a_cut = unpack(packed, packed_size / 2, restored, sizeof restored) < 0;
        printf("%zu %zu %08x\n", size, packed_size, (unsigned)crc32(packed, packed_size));
        free(packed);
        if (!survives || !notices_a_cut) return 1;
    }
    return 0;
}

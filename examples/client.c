/* Prune a matrix in a running box, in the binary form of docs/protocol.md.
 *
 *     cc client.c -lzmq -o client && ./client [PORT]
 *
 * This assumes a little-endian machine. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

enum { ROW_COUNT = 1000, COLUMN_COUNT = 4, HAS_TIMES = 1 };

struct header {
    char magic[3];
    uint8_t version, value_size, flags;
    uint16_t reserved;
    uint32_t row_count, column_count;
    uint64_t batch, sender, sequence;
};

static void *connect_socket(void *context, int type, int port) {
    char address[32];
    void *socket = zmq_socket(context, type);
    snprintf(address, sizeof address, "tcp://127.0.0.1:%d", port);
    zmq_connect(socket, address);
    return socket;
}

int main(int argc, char **argv) {
    int port = argc > 1 ? atoi(argv[1]) : 5560;
    void *context = zmq_ctx_new();
    void *features_in = connect_socket(context, ZMQ_PUSH, port);
    void *features_out = connect_socket(context, ZMQ_PULL, port + 2);
    void *stimulations_out = connect_socket(context, ZMQ_PULL, port + 3);

    static struct {
        struct header header;
        double values[ROW_COUNT][COLUMN_COUNT];
    } sent = {.header = {{'O', 'B', 'X'}, .version = 1, .value_size = 8,
                         .row_count = ROW_COUNT, .column_count = COLUMN_COUNT}};
    for (int row = 0; row < ROW_COUNT; row++) /* simulated */
        for (int column = 0; column < COLUMN_COUNT; column++)
            sent.values[row][column] = (row * (10 * column + 1)) % ROW_COUNT;
    const char *trigger = "{\"type\":\"trigger\"}";
    zmq_send(features_in, &sent, sizeof sent, 0);
    zmq_send(features_in, trigger, strlen(trigger), 0);

    char text[1024] = {0};
    while (!strstr(text, "\"batch\":")) { /* until the completion */
        fputs(text, stderr);
        memset(text, 0, sizeof text);
        zmq_recv(stimulations_out, text, sizeof text - 1, 0);
    }
    long count = atol(strstr(text, "\"count\":") + strlen("\"count\":")), kept = 0;

    while (kept < count) {
        zmq_msg_t frame;
        struct header header;
        zmq_msg_init(&frame);
        zmq_msg_recv(&frame, features_out, 0);
        memcpy(&header, zmq_msg_data(&frame), sizeof header);
        size_t row_size = (size_t)header.column_count * header.value_size;
        const char *values = (char *)zmq_msg_data(&frame) + sizeof header;
        const char *index = values + header.row_count * (row_size + (header.flags & HAS_TIMES ? 8 : 0));
        for (uint32_t row = 0; row < header.row_count; row++, kept++) {
            int64_t input_row;
            memcpy(&input_row, index + 8 * row, 8);
            if (input_row >= ROW_COUNT || memcmp(values + row * row_size, sent.values[input_row], row_size)) {
                fprintf(stderr, "vector %lld differs from the input\n", (long long)input_row);
                return 1;
            }
        }
        zmq_msg_close(&frame);
    }
    printf("kept %ld of %d\n", kept, ROW_COUNT);
    zmq_close(features_in);
    zmq_close(features_out);
    zmq_close(stimulations_out);
    return zmq_ctx_term(context);
}

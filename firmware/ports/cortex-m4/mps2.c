/* The smallest board around the library: Arm's MPS2 with the AN386 image, as QEMU emulates it.
 *
 * UART 0 stands in for the token's USB. A request is an L0 command, a size and the payload, and a response is
 * an L0 status, a size and the payload; the numbers have 16 bits, low byte first. UART 1 stands in for the
 * token's random generator. */
#include <string.h>

#include "fragments.h"
#include "rvtee_extension.h"

struct uart {
    uint32_t data, state, control, interrupts, divider;
};

#define HOST ((volatile struct uart *)0x40004000)
#define NOISE ((volatile struct uart *)0x40005000)
#define HUNDREDTHS (*(volatile uint32_t *)0x40028014)
#define ENABLE_INTERRUPTS (*(volatile uint32_t *)0xE000E100)
#define CLEAR_PENDING_INTERRUPTS (*(volatile uint32_t *)0xE000E280)
#define RESET_CONTROL (*(volatile uint32_t *)0xE000ED0C)

enum {
    TRANSMITTER = 1, /* In `state`: full. In `control`: on. */
    RECEIVER = 2,
    RECEIVER_INTERRUPT = 8,
    HOST_RECEIVED = 1, /* Interrupt 0. */
    SMALLEST_DIVIDER = 16,
    NOISE_PATIENCE = 200,
    REQUEST_RESET = 0x05FA0004,
};

extern uint8_t stack_top[], data_image[], data_start[], data_end[], bss_start[], bss_end[];

static void start_uart(volatile struct uart *uart, uint32_t control) {
    uart->divider = SMALLEST_DIVIDER;
    uart->control = control;
    (void)uart->data; /* QEMU offers no input until this has been read. */
}

bool rvtee_board_entropy(uint8_t *out, size_t size) {
    for (size_t i = 0; i < size; i++) {
        for (uint32_t started = HUNDREDTHS; !(NOISE->state & RECEIVER);)
            if (HUNDREDTHS - started > NOISE_PATIENCE)
                return false;
        out[i] = (uint8_t)NOISE->data;
    }
    return true;
}

/* Interrupts stay masked, but one that is pending still ends the sleep. */
static uint8_t receive(void) {
    while (!(HOST->state & RECEIVER)) {
        __asm__ volatile("wfi");
        HOST->interrupts = RECEIVER;
        CLEAR_PENDING_INTERRUPTS = HOST_RECEIVED;
    }
    return (uint8_t)HOST->data;
}

static uint16_t receive_number(void) {
    uint8_t low = receive();
    return (uint16_t)(low | receive() << 8);
}

static void send(uint8_t byte) {
    while (HOST->state & TRANSMITTER) {
    }
    HOST->data = byte;
}

static void send_number(uint16_t number) {
    send((uint8_t)number);
    send((uint8_t)(number >> 8));
}

static void serve_request(void) {
    static uint8_t payload[RVTEE_EXTENSION_PAYLOAD];
    uint16_t command = receive_number(), size = receive_number(), answer_size = 0;
    for (size_t i = 0; i < size; i++)
        payload[i % sizeof payload] = receive();
    uint16_t status = command != RVTEE_EXTENSION_COMMAND ? FRAGMENT_NO_SUCH_COMMAND
                      : size > sizeof payload            ? FRAGMENT_MALFORMED
                                              : rvtee_extension(size, payload, &answer_size, payload);
    send_number(status);
    send_number(answer_size);
    for (size_t i = 0; i < answer_size; i++)
        send(payload[i]);
    memset(payload, 0, sizeof payload);
}

_Noreturn void on_reset(void) {
    __asm__ volatile("cpsid i");
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    start_uart(NOISE, RECEIVER);
    start_uart(HOST, TRANSMITTER | RECEIVER | RECEIVER_INTERRUPT);
    ENABLE_INTERRUPTS = HOST_RECEIVED;
    send(0); /* Tells the host that no byte of its own can now be lost. */
    for (;;)
        serve_request();
}

static void on_fault(void) {
    RESET_CONTROL = REQUEST_RESET;
    for (;;) {
    }
}

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*reset)(void), (*non_maskable)(void), (*hard_fault)(void);
} vectors = {stack_top, on_reset, on_fault, on_fault};

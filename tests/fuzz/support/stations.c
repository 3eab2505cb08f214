#include "stations.h"

#include <stdio.h>
#include <unistd.h>

void stations_open(void)
{
    network_start(&(struct weather){0}, 1);
    for (size_t i = 0; i < 2; i++) {
        struct hca *hca = &network.stations[i].hca;
        hca_lock(hca);
        key_cipher_init(&hca->cipher, 1, 32);
        hca->random = 1;
        snprintf(hca->settings.fabric, sizeof(hca->settings.fabric), "fuzz-%d", getpid());
        fuzz_require(loop_open(&hca_control(hca)->loop) == 0);
    }
}

void stations_start_programs(uint8_t options, uint32_t open_size)
{
    fuzz_require(hca_start(&SUBJECT_STATION->hca) == 0 && hca_start(&PEER_STATION->hca) == 0);
    program_start(&subject, &SUBJECT_STATION->context, options, open_size);
    if (recording) {
        program_start(&peer, &PEER_STATION->context, options, open_size);
        program_connect(&peer, options, &SUBJECT_STATION->hca);
    }
    program_connect(&subject, options, &PEER_STATION->hca);
}

void stations_wait(void)
{
    struct timers *timers = &hca_control(&SUBJECT_STATION->hca)->timers;
    if (timers_deadline(timers) == NEVER)
        return;
    network.now = max_u64(network.now, timers_deadline(timers));
    timers_run(timers, network.now);
}

void stations_close_programs(void)
{
    for (size_t i = 0; i < 2; i++)
        context_close(&network.stations[i].context);
}

void stations_close(void)
{
    for (size_t i = 0; i < 2; i++) {
        struct hca *hca = &network.stations[i].hca;
        fuzz_require(timers_deadline(&hca_control(hca)->timers) == NEVER && hca->locked_bytes == 0);
        loop_close(&hca_control(hca)->loop);
        hca_unlock(hca);
        hca_destroy(hca);
    }
}

/* A SEND each way that finds no receive, and a READ and an atomic behind it. Traffic moves only at
 * every `patience` timers. */
static void seed_retries(const struct medium *medium, uint8_t wait_step, uint8_t options,
                         int patience)
{
    trial_begin(medium, options, 0);
    for (int i = 0; i < 2; i++) {
        struct program *program = i ? &peer : &subject;
        trial_send(program, QP_RC, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, AREA_OPEN, 0);
        trial_send(program, QP_RC, IBV_WR_SEND, 8, AREA_OPEN, 0);
        trial_send(program, QP_RC, IBV_WR_RDMA_READ, 300, AREA_OPEN, 0);
    }
    for (int i = 0; i < 6; i++) {
        if (i % patience == patience - 1)
            medium->exchange();
        trial_step(BYTES(wait_step), NO_BYTES);
    }
    trial_end();
}

/* Runs to one target, the last with a wrong key. The first SEND finds no receive. */
static void seed_dc_runs(const struct medium *medium, uint8_t wait_step)
{
    trial_begin(medium, WITH_DC | WITH_FEW_RETRIES, 0);
    for (int i = 0; i < 2; i++) {
        struct program *program = i ? &peer : &subject;
        trial_send(program, QP_DC_INITIATOR, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, AREA_OPEN, 0);
        trial_send(program, QP_DC_INITIATOR, IBV_WR_RDMA_READ, 300, AREA_OPEN, SEND_OTHER_WAY);
        trial_send(program, QP_DC_INITIATOR, IBV_WR_SEND, 520, AREA_OPEN, 0);
        trial_send(program, QP_DC_INITIATOR, IBV_WR_RDMA_WRITE, 8, AREA_OPEN, SEND_WRONG_KEY);
    }
    medium->exchange();
    trial_receive(&peer, QP_DC_TARGET, AREA_INBOX, 600);
    for (int i = 0; i < 4; i++) {
        trial_step(BYTES(wait_step), NO_BYTES);
        medium->exchange();
    }
    trial_end();
}

void stations_seed(const struct medium *medium, uint8_t wait_step)
{
    for (enum program_qp qp = 0; qp < QP_XRC_TARGET; qp++)
        trial_seed_operations(medium, qp, 0);
    trial_seed_operations(medium, QP_DC_INITIATOR, 0);
    seed_dc_runs(medium, wait_step);
    seed_retries(medium, wait_step, 0, 3);
    seed_retries(medium, wait_step, WITH_FEW_RETRIES, 1);
    for (unsigned option = 1; option <= WITH_RTR_ONLY; option *= 2)
        seed_retries(medium, wait_step, (uint8_t)(option | WITH_FEW_RETRIES), 3);
}

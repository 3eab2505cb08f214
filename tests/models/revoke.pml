/* Revoking a key that a peer may be copying under (transport/local/grants.c and direct_copy.c, and
 * os/copier.c).
 *
 * Outside the kernel the borrower may be stopped, or may sleep or spin in a signal handler, at any
 * step, for a while or for good; dying is being stopped for good. Inside the kernel, once past the
 * guard, it may sleep in a page fault or wait for a core, for any time but not for ever. The lender
 * always finishes, and no byte lands after it has.
 *
 * Each of these must let a byte land:
 *   OPEN_GUARD     the guard page is left open
 *   TRUSTS_SLEEP   any thread that sleeps is taken to be outside its copy
 *   GIVES_UP       the lender stops waiting after a time */

#define COPIES 2

mtype = { running, asleep, stopped, spinning };

byte epoch;
mtype state = running;
bool borrowing, in_kernel, guard_open = true, revoked;

active proctype borrower() provided (state == running || in_kernel)
{
    byte copies;
end_start:
    do
    :: copies == COPIES -> break
    :: else ->
end_announce:
        atomic { copies++; borrowing = true };
end_look:
        if
        :: epoch == 0 ->
end_call:   in_kernel = true;
            if
            :: guard_open ->
                if
                :: state = asleep; state = running
                :: skip
                fi;
                assert(!revoked)
            :: else
            fi;
            in_kernel = false
        :: else
        fi;
end_leave:
        borrowing = false
    od;
end_exit:
    skip
}

/* A debugger, or a signal and its handler. */
active proctype interrupter()
{
end:
    do
    :: atomic { !in_kernel -> if :: state = stopped :: state = asleep :: state = spinning fi }
    :: atomic { !in_kernel -> state = running }
    :: break
    od
}

active proctype lender()
{
    epoch++;
    if
    :: !borrowing
    :: true -> /* Its patience has run out. */
#ifndef OPEN_GUARD
        guard_open = false;
#endif
        /* What /proc shows: the state, the call that it sleeps in, and its time in user mode. */
        if
        :: !borrowing || state == stopped || state == spinning
        :: state == asleep && !in_kernel
#ifdef TRUSTS_SLEEP
        :: state == asleep
#endif
#ifdef GIVES_UP
        :: true
#endif
        fi
    fi;
    revoked = true
}

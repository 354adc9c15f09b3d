//! Many threads and many processes at once.

use crate::scene::run;

#[test]
fn sixty_four_threads_fork_while_the_others_launch() {
    run("static void work(void) {
            CUstream own = apart();
            for (int i = 0; i < 4; i++) {
                for (int j = 0; j < 10; j++) NOOP(own);
                pid_t child = fork();
                if (!child) alarm(40), _exit(cuInit(0) != 3);
                CHECK(status_of(child));
            }
        }
        SCENE {
            pthread_t threads[64];
            for (int i = 0; i < 64; i++) threads[i] = spawn(work);
            for (int i = 0; i < 64; i++) join(threads[i]);
            CHECK(cuCtxSynchronize());
            DOOMED(NULL); // culprit
            return finish();
        }")
    .assert_exact();
}

#[test]
fn one_fault_is_found_among_hundreds_of_short_lived_processes() {
    let run = run("static int child(int number) {
            gpu = open_gpu(0);
            NOOP(NULL);
            if (number == 17) DOOMED(NULL); // culprit
            return finish();
        }
        int main(void) {
            int worst = 0, status;
            for (int wave = 0; wave < 20; wave++) {
                for (int i = 0; i < 15; i++)
                    if (!fork()) exit(child(15 * wave + i));
                while (wait(&status) > 0) worst |= WIFEXITED(status) ? WEXITSTATUS(status) : 64;
            }
            return worst;
        }");
    run.assert_exact();
    run.assert_is("/launches", 301);
}

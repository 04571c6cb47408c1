// Command prover makes and verifies Groth16 proofs with gnark, within a memory budget that Headroom keeps.
// prove.go and keys.go hold all the wiring; docs/prover.md is the manual.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/consensys/gnark/logger"

	"github.com/headroom-go/headroom/admit"
)

const usage = `usage: prover COMMAND [flags]

  serve     prove over HTTP
  batch     run jobs, and print the time per proof and the peak RSS
  compare   run one batch under Headroom, no admission control and a semaphore
  setup     make the keys; the other commands do so if they must

"prover COMMAND -h" lists a command's flags.
`

func main() {
	logger.Disable()
	o, err := parseFlags(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	} else if err != nil {
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal is fatal
	if err := o.run(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "prover:", err)
		os.Exit(1)
	}
}

// options is the command line.
type options struct {
	command       string
	flags         []string
	cfg           admit.Config
	batch         batch
	listen, trace string
	json          bool
}

// parseFlags explains any error on stderr.
func parseFlags(args []string, stderr io.Writer) (o options, err error) {
	if len(args) == 0 || !slices.Contains([]string{"serve", "batch", "compare", "setup"}, args[0]) {
		fmt.Fprint(stderr, usage)
		if len(args) > 0 && slices.Contains([]string{"-h", "-help", "--help", "help"}, args[0]) {
			return o, flag.ErrHelp
		}
		return o, errors.New("no command")
	}
	o = options{command: args[0], flags: args[1:], cfg: admit.DefaultConfig()}
	o.batch = batch{circuit: mixed, count: 16, concurrency: 16, admission: admissions[0]}
	o.cfg.TotalBudget, o.cfg.GoMemoryLimit = defaultBudget, true

	flags := flag.NewFlagSet("prover "+o.command, flag.ContinueOnError)
	flags.SetOutput(stderr)
	cache, _ := os.UserCacheDir() // without one, the working directory does
	flags.StringVar(&o.cfg.ParamCache, "keys", filepath.Join(cache, "headroom-prover"), "the `folder` of keys")
	if o.command != "setup" {
		flags.Func("budget", fmt.Sprintf("the memory budget: a `size`, or auto (default %dMiB)", defaultBudget/mib), o.cfg.SetTotalBudget)
		flags.StringVar(&o.trace, "trace", "", "record Headroom's run in this `file`, for headroom simulate")
	}
	switch o.command {
	case "serve":
		flags.StringVar(&o.listen, "listen", "127.0.0.1:9821", "the `address` to serve on")
		flags.IntVar(&o.cfg.MaxQueuedJobs, "queue", 64, "how many jobs may wait; further ones get 429")
	case "batch":
		flags.StringVar(&o.batch.admission, "admission", o.batch.admission, fmt.Sprint("one of ", admissions))
		fallthrough
	case "compare":
		flags.StringVar(&o.batch.circuit, "type", mixed, fmt.Sprint("mixed, or one of ", circuitIDs()))
		flags.IntVar(&o.batch.count, "count", o.batch.count, "how many jobs")
		flags.IntVar(&o.batch.concurrency, "concurrency", o.batch.concurrency, "how many jobs are submitted at once")
		flags.BoolVar(&o.batch.warmup, "warmup", false, "first build the PCEs and run one untimed job of each circuit")
		flags.BoolVar(&o.json, "json", false, "print one JSON object for each result")
	}
	if err := flags.Parse(o.flags); err != nil {
		return o, err
	}
	if err = o.check(flags.Args()); err != nil {
		fmt.Fprintln(stderr, "prover:", err)
	}
	return o, err
}

func (o options) check(extra []string) error {
	b := o.batch
	switch _, known := circuits[b.circuit]; {
	case len(extra) > 0:
		return fmt.Errorf("unexpected argument %q", extra[0])
	case !known && b.circuit != mixed:
		return fmt.Errorf("-type %q: must be mixed or one of %v", b.circuit, circuitIDs())
	case !slices.Contains(admissions, b.admission):
		return fmt.Errorf("-admission %q: must be one of %v", b.admission, admissions)
	case b.count < 1 || b.concurrency < 1 || o.cfg.MaxQueuedJobs < 1:
		return errors.New("-count, -concurrency and -queue must be at least 1")
	case o.cfg.TotalBudget == admit.Auto && (o.command == "compare" || b.admission != "headroom"):
		return errors.New("-budget auto: the baselines need a size")
	}
	return nil
}

func (o options) run(ctx context.Context) error {
	keyDir := o.cfg.ParamCache
	if o.command == "setup" {
		return setUp(ctx, keyDir)
	}
	// Set-up takes more memory than proving, and would count in this process's peak.
	if len(missingKeys(keyDir)) > 0 {
		if _, err := child(ctx, "setup", "-keys", keyDir); err != nil {
			return fmt.Errorf("setting up keys: %w", err)
		}
	}
	switch o.command {
	case "compare":
		results, err := compare(ctx, o.flags)
		if err != nil {
			return err
		}
		return report(os.Stdout, o.json, results...)
	case "batch":
		cold, err := os.MkdirTemp("", "prover-pce-") // every batch starts without PCEs
		if err != nil {
			return err
		}
		defer os.RemoveAll(cold)
		o.cfg.Circuits = describeCircuits(cold)
		r, err := o.batch.run(ctx, o.cfg, o.trace)
		if err != nil {
			return err
		}
		return report(os.Stdout, o.json, r)
	}
	l, err := net.Listen("tcp", o.listen)
	if err != nil {
		return err
	}
	defer l.Close()
	o.cfg.Circuits = describeCircuits("")
	p, err := openProver(o.cfg, o.trace)
	if err != nil {
		return err
	}
	return errors.Join(p.serve(ctx, l), p.Close())
}

// child runs this program with args, and returns its output.
func child(ctx context.Context, args ...string) ([]byte, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Stderr = os.Stderr
	return cmd.Output()
}

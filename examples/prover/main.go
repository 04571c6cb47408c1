// Command prover makes and verifies Groth16 proofs with gnark, within a memory budget that Headroom keeps.
// prove.go holds the wiring, and children.go that for child processes; docs/prover.md is the manual.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/consensys/gnark/logger"

	"github.com/headroom-go/headroom/admit"
)

const usage = `usage: prover COMMAND [flags]

  serve     prove over HTTP
  batch     run jobs, and print the time per proof and the peak RSS
  compare   run one batch under Headroom, no admission control and a semaphore
  worker    prove jobs from a queue in NATS JetStream
  fleet     run a batch on several workers, and a NATS server for them
  setup     make the keys; the other commands do so if they must
  partition make one proof, as asked on standard input; -children starts it

"prover COMMAND -h" lists a command's flags.
`

const (
	mib = 1 << 20
	// defaultBudget holds the largest named circuit, but not every key with its working set.
	defaultBudget = 128 * mib
)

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
	settings
	command       string
	flags         []string
	batch         batch
	fleet         fleet
	types, listen string
	json          bool
}

func (o options) is(commands ...string) bool { return slices.Contains(commands, o.command) }

// parseFlags explains any error on stderr.
func parseFlags(args []string, stderr io.Writer) (o options, err error) {
	if len(args) > 0 {
		o.command, o.flags = args[0], args[1:]
	}
	if !o.is("serve", "batch", "compare", "worker", "fleet", "setup", "partition") {
		fmt.Fprint(stderr, usage)
		if o.is("-h", "-help", "--help", "help") {
			return o, flag.ErrHelp
		}
		return o, errors.New("no command")
	}
	o.Config = admit.EmptyConfig()
	o.TotalBudget, o.GoMemoryLimit = defaultBudget, true
	o.types, o.batch = mixed, batch{count: 16, concurrency: 16, admission: admissions[0]}
	o.fleet = fleet{workers: 3, claim: 30 * time.Second, patience: time.Minute}

	flags := flag.NewFlagSet("prover "+o.command, flag.ContinueOnError)
	flags.SetOutput(stderr)
	o.define(flags)
	if err := flags.Parse(o.flags); err != nil {
		return o, err
	}
	if o.is("worker") {
		err = o.readEnvironment()
	}
	err = cmp.Or(err, o.check(flags.Args()))
	if err != nil {
		fmt.Fprintln(stderr, "prover:", err)
	}
	return o, err
}

// readEnvironment fills in the URLs that no flag gave.
func (o *options) readEnvironment() error {
	o.fleet.url = cmp.Or(o.fleet.url, os.Getenv(natsVariable))
	text := os.Getenv(keyURLVariable)
	if o.keyURL != nil || text == "" {
		return nil
	}
	if err := o.setKeyURL(text); err != nil {
		return fmt.Errorf("%s: %w", keyURLVariable, err)
	}
	return nil
}

func (o *options) define(flags *flag.FlagSet) {
	cache, _ := os.UserCacheDir() // without one, the working directory does
	flags.StringVar(&o.ParamCache, "keys", filepath.Join(cache, "headroom-prover"), "the `folder` of keys")
	if !o.is("setup", "partition") {
		flags.Func("budget", fmt.Sprintf("the memory budget: a `size`, or auto (default %dMiB)", defaultBudget/mib), o.SetTotalBudget)
		flags.Func("key-url", "download missing keys from this `URL` of a folder, and set up none", o.setKeyURL)
	}
	if o.is("serve", "batch", "compare", "worker") {
		flags.StringVar(&o.trace, "trace", "", "record Headroom's run in this `file`, for headroom simulate")
		flags.StringVar(&o.StateFile, "state", "", "remember measured sizes in this `file`")
	}
	if o.is("serve", "batch") {
		flags.BoolVar(&o.children, "children", false, "prove each partition in a child process, which Headroom may stop and run again")
	}
	if o.is("setup", "batch", "compare", "fleet") {
		flags.StringVar(&o.types, "type", o.types, fmt.Sprintf("mixed, or a `list` of %v, chain-N and chain-N..M", circuitIDs()))
	}
	if o.is("batch", "compare", "fleet") {
		flags.IntVar(&o.batch.count, "count", o.batch.count, "how many jobs")
		flags.BoolVar(&o.json, "json", false, "print one JSON object for each result")
	}
	if o.is("batch", "compare") {
		flags.IntVar(&o.batch.concurrency, "concurrency", o.batch.concurrency, "how many jobs are submitted at once")
		flags.BoolVar(&o.batch.warmup, "warmup", false, "first run one untimed job of each circuit")
		flags.Float64Var(&o.batch.load, "load", 0, "offer so many `times` what the machine can prove, and count the proofs that are in time")
		flags.DurationVar(&o.batch.timeout, "timeout", 5*time.Second, "how long each client waits, under -load or -rate")
		flags.IntVar(&o.batch.slots, "slots", 2, "how many jobs "+tuned+" runs at once")
	}
	if o.is("worker", "fleet") {
		flags.StringVar(&o.fleet.url, "nats", "", "the `URL` of a NATS cluster with JetStream")
		flags.StringVar(&o.fleet.creds, "creds", "", "log in to NATS with this `file`: its own credentials file, or a line of USER:PASSWORD or :TOKEN")
		flags.DurationVar(&o.fleet.claim, "claim", o.fleet.claim, "how long a dead worker's job waits for another; fixed by a circuit's first job")
		flags.DurationVar(&o.fleet.patience, "patience", o.fleet.patience, "how long a circuit may go unserved for the sake of loaded keys; 0 takes any job")
	}
	switch o.command {
	case "worker":
		flags.BoolVar(&o.fleet.attached, "attached", false, "stop when standard input ends")
	case "fleet":
		flags.IntVar(&o.fleet.workers, "workers", o.fleet.workers, "how many worker processes")
		flags.StringVar(&o.fleet.store, "store", "", "the embedded server's `folder` (default: a temporary one)")
		flags.IntVar(&o.fleet.port, "port", 0, "the embedded server's port on 127.0.0.1 (default: a free one)")
	case "serve":
		flags.StringVar(&o.listen, "listen", "127.0.0.1:9821", "the `address` to serve on")
		flags.IntVar(&o.MaxQueuedJobs, "queue", 64, "a job gets 429 if so many would be ahead of it")
	case "batch":
		flags.StringVar(&o.batch.admission, "admission", o.batch.admission, fmt.Sprint("one of ", admissions, ", or ", tuned))
		flags.Float64Var(&o.batch.rate, "rate", 0, "offer so many jobs a second, at random, in place of -concurrency")
		flags.IntVar(&o.batch.queue, "queue", 8, "how many jobs "+tuned+" lets wait")
		flags.Func("weights", "the semaphore's bytes by circuit, as a `JSON` object (default: measure them)", func(text string) error {
			return json.Unmarshal([]byte(text), &o.batch.weights)
		})
	}
}

func (s *settings) setKeyURL(text string) (err error) {
	if s.keyURL, err = url.Parse(text); err != nil || s.keyURL.Host == "" || s.keyURL.Scheme != "http" && s.keyURL.Scheme != "https" {
		return errors.New("must be an http or https URL")
	}
	return nil
}

func (o *options) check(extra []string) (err error) {
	b := &o.batch
	switch b.circuits, err = findCircuits(o.types); {
	case len(extra) > 0:
		return fmt.Errorf("unexpected argument %q", extra[0])
	case err != nil:
		return fmt.Errorf("-type: %w", err)
	case !slices.Contains(admissions, b.admission) && b.admission != tuned:
		return fmt.Errorf("-admission %q: must be one of %v, or %s", b.admission, admissions, tuned)
	case o.is("batch", "compare") && !b.valid():
		return errors.New("-load, -rate and -queue must not be negative, and -timeout and -slots must be above zero")
	case b.admission == tuned && b.rate == 0 && b.load == 0:
		return fmt.Errorf("-admission %s needs -load or -rate", tuned)
	case o.children && (o.keyURL != nil || b.admission != "headroom"):
		return errors.New("-children works with neither -key-url nor another -admission")
	case o.is("worker") && o.fleet.url == "":
		return errors.New("-nats is required")
	case o.fleet.url != "" && (o.fleet.store != "" || o.fleet.port != 0):
		return errors.New("-store and -port are for the embedded server, which -nats replaces")
	case o.fleet.workers < 0 || o.fleet.patience < 0 || o.fleet.port < 0 || o.fleet.claim < time.Second:
		return errors.New("-workers, -patience and -port must not be negative, and -claim must be at least 1s")
	case o.is("fleet") && o.TotalBudget == admit.Auto:
		return errors.New("-budget auto: each worker would count on the whole machine")
	case o.is("fleet") && b.count == 0: // it serves until a signal
	case b.count < 1 || b.concurrency < 1 || o.MaxQueuedJobs < 1:
		return errors.New("-count, -concurrency and -queue must be at least 1")
	case o.TotalBudget == admit.Auto && (o.command == "compare" || b.admission != "headroom"):
		return errors.New("-budget auto: the baselines need a size")
	case b.weights != nil && slices.ContainsFunc(b.circuits[:min(b.count, len(b.circuits))], func(c circuit) bool { return b.weights[c.id] < 1 }):
		return errors.New("-weights: each circuit needs one above 0")
	}
	return nil
}

func (o options) run(ctx context.Context) (err error) {
	if o.is("partition") {
		return provePartition(ctx, o.ParamCache, os.Stdin, os.Stdout)
	}
	if err := os.MkdirAll(o.ParamCache, 0o755); err != nil {
		return err
	}
	if o.command == "setup" {
		return setUp(ctx, o.ParamCache, o.batch.circuits)
	}
	// Set-up takes more memory than proving, and would count in this process's peak.
	// A worker makes none, since they would differ from the other workers'.
	if o.keyURL == nil && !o.is("worker") && len(missingKeys(o.ParamCache, o.batch.circuits)) > 0 {
		if err := child(ctx, "setup", "-keys", o.ParamCache, "-type", o.types).Run(); err != nil {
			return fmt.Errorf("setting up keys: %w", err)
		}
	}
	results := make([]result, 1)
	switch b := o.batch; o.command {
	case "serve":
		return o.listenAndServe(ctx)
	case "worker":
		o.json = true
		results[0], err = o.fleet.work(ctx, o.settings)
	case "fleet":
		return o.fleet.run(ctx, o.settings, b, o.json)
	case "compare":
		if b.load > 0 {
			results, err = o.compareUnderLoad(ctx)
		} else {
			results, err = compare(ctx, o.flags, o.StateFile)
		}
	case "batch":
		if b.load > 0 && b.rate == 0 {
			if b.overload, err = b.measure(ctx, o.flags); err != nil {
				return err
			}
		}
		if b.weights == nil && b.weighted() {
			if b.weights, err = measureWeights(ctx, o.flags, len(b.circuits)); err != nil {
				return err
			}
		}
		results[0], err = b.run(ctx, o.settings)
	}
	if err != nil {
		return err
	}
	return report(os.Stdout, o.json, results...)
}

func (o options) listenAndServe(ctx context.Context) error {
	l, err := net.Listen("tcp", o.listen)
	if err != nil {
		return err
	}
	defer l.Close()
	p, err := openProver(o.settings)
	if err != nil {
		return err
	}
	return errors.Join(p.serve(ctx, l), p.Close())
}

// child is this program with args.
func child(ctx context.Context, args ...string) *exec.Cmd {
	self, err := os.Executable()
	cmd := exec.CommandContext(ctx, self, args...)
	if cmd.Stderr = os.Stderr; err != nil {
		cmd.Err = err
	}
	return cmd
}

package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headroom-go/headroom/internal/testkit/chromium"
)

// eventful is a trace with GPU turns that overlap and are followed by more work, PCEs, a preemption, a late job and a restart.
var eventful = strings.Repeat(`{"type":"header","version":1,"budget_bytes":130000000000,"reserve_bytes":0,"gpus":2,"gpu_workers":2,"pce":"always"}
{"type":"job","id":"sector-f01234-7001-commit","circuit":"porep-32g","at_ms":0,"preemptible":true}
{"type":"job","id":"sector-f01234-7002-commit","circuit":"porep-32g","at_ms":0,"preemptible":true}
{"type":"job","id":"اثبات\u200cهای ۱۲","circuit":"snap-32g","at_ms":1000,"tenant":"acme","seq":1}
{"type":"partition","seq":1,"index":0,"admitted_ms":1000,"started_ms":1000,"synthesized_ms":19000,"turn_began_ms":19000,"turn_ended_ms":22000,"ended_ms":27000,"pce":true}
{"type":"job","id":"証明\u3000第七","circuit":"wpost-32g","at_ms":120000,"priority":"critical"}
`, 2)

// openPage runs a command, and shows its page. It returns the text that the command printed.
func openPage(b *chromium.Browser, args []string) string {
	b.T.Helper()
	path := filepath.Join(b.T.TempDir(), "page.html")
	got := invoke(append(args, "--html", path)...)
	html, err := os.ReadFile(path)
	if err != nil {
		b.T.Fatalf("%v: %+v", err, got)
	}
	b.Open(html)
	return got.stdout
}

// wantAsPrinted checks that the verdict, each figure and the first rows of each table are also in the command's text.
func wantAsPrinted(b *chromium.Browser, printed string) {
	b.T.Helper()
	plain := func(s string) string {
		return strings.Join(strings.Fields(strings.NewReplacer("(", "", ")", "").Replace(s)), " ")
	}
	shown := chromium.Eval[[]string](b, `[...document.querySelectorAll(".verdict, .figures div, tbody tr:nth-child(-n+5), pre")].map(e => e.innerText)`)
	if len(shown) < 15 {
		b.T.Errorf("the page has only %q", shown)
	}
	for _, line := range shown {
		if !strings.Contains(plain(printed), plain(line)) {
			b.T.Errorf("the page says %q, and the text:\n%s", line, printed)
		}
	}
}

func wantShown(b *chromium.Browser, selector string, parts ...string) {
	b.T.Helper()
	invocation{stdout: b.Text(selector)}.wantOutput(b.T, parts...)
}

func TestPagesSayWhatTheTextAndTheJSONSay(t *testing.T) {
	b := chromium.Start(t)
	step := func(name string, f func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			b.T = t
			f(t)
		})
	}

	step("a run with all that can happen", func(t *testing.T) {
		args := []string{"simulate", scratchFile(t, eventful), "--deadline", "snap-32g=5m"}
		result := resultOf[simulationJSON](t, args...)
		wantAsPrinted(b, openPage(b, args))
		wantShown(b, "main", "Preempted run", "Restart", "Finishing", "Job late", "اثبات\u200cهای ۱۲")
		b.WantPainted("memory", "srs", "pce", "working")
		b.WantPainted("jobs", "ink", "gpu", "bad")
		if peak := chromium.Eval[int64](b, "Math.max(...memoryChart.data[1])"); peak != result.Peak {
			t.Errorf("the chart's peak is %d, and the run's %d", peak, result.Peak)
		}
		busy := chromium.Eval[float64](b, "gpuColumns.values.slice(0, -1).reduce((a, b) => a + b) / (gpuColumns.values.length - 1)")
		if math.Abs(busy-result.GPUBusy) > 1e-3 {
			t.Errorf("the chart's GPUs are busy for %v of the time, and the run's for %v", busy, result.GPUBusy)
		}
		b.WantReadable("eventful")
		invocation{stdout: fmt.Sprint(b.ChartTexts("jobs"))}.wantOutput(t, "7001", "7002", "証明\u3000第七")

		b.Drag("[data-job]", 0, 0.5)
		late := result.LateJobs[0]
		wantShown(b, "#picked", late.ID, fmt.Sprint("job ", late.Number), "acme", "missed", fmt.Sprintf("%.1f s", late.Latency))
		b.WantReadable("picked")
	})
	step("a day shows every burst of GPU work, and finds a job by its number", func(t *testing.T) {
		wantAsPrinted(b, openPage(b, strings.Fields("simulate ../../examples/traces/day.jsonl --deadline wpost-32g=115s")))
		for _, width := range []int{chromium.Phone, chromium.Desktop} {
			b.SetWidth(width)
			painted := chromium.Eval[[]bool](b, `Array.from(gpuTimes).filter((t, i) => data.gpu.busy[i] > 0).map(t => {
				const {ctx, bbox} = gpuChart;
				const near = ctx.getImageData(Math.floor(gpuChart.valToPos(t, "x", true)) - 1, bbox.top + bbox.height - 3, 3, 1).data;
				return [0, 4, 8].some(i => "#" + near.slice(i, i + 3).reduce((hex, n) => hex + n.toString(16).padStart(2, "0"), "") === colour("gpu"));
			})`)
			if hidden := strings.Count(fmt.Sprint(painted), "false"); hidden > 0 || len(painted) < 90 {
				t.Errorf("%d pixels wide, %d of %d bursts have no pixel", width, hidden, len(painted))
			}
		}
		b.WantReadable("day")
		b.Type("find", "job 109")
		wantShown(b, "#picked b", "job 109")
	})
	step("a plan, whose config can be copied", func(t *testing.T) {
		args := strings.Fields("plan --workload porep-32g:5 --target 40s --gpus 2")
		wantAsPrinted(b, openPage(b, args))
		b.WantReadable("plan")
		b.Do("Emulation.setFocusEmulationEnabled", chromium.Params{"enabled": true})
		b.Drag("#copy", 0, 0.5)
		chromium.Eval[bool](b, `(async () => {
			while (byId("copy").textContent === "Copy") await new Promise(requestAnimationFrame);
			document.body.appendChild(element("textarea")).focus();
		})()`)
		b.Do("Input.dispatchKeyEvent", chromium.Params{"type": "keyDown", "commands": []string{"paste"}})
		if pasted := chromium.Eval[string](b, "document.activeElement.value"); pasted != resultOf[planJSON](t, args...).Config {
			t.Errorf("the button says %q, and %q was pasted", b.Text("#copy"), pasted)
		}
	})
}

// Runs first in every Node of a check, and makes the test runners among them log their results.
'use strict'
const fs = require('fs')
const path = require('path')
const { isMainThread } = require('worker_threads')
const { described, newFile, openLog } = require('./result_log.cjs')

const given = process.argv.slice(2)
const has = pattern => given.some(argument => pattern.test(argument))

function addArguments(...added) {
  const end = process.argv.indexOf('--', 2)
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...added)
}

// The file stays empty if the runner dies.
function reportFile(tool) {
  const file = newFile(tool, '.json')
  fs.writeFileSync(file, '')
  delete process.env.WORKFLOW_RESULT_LOGS
  return file
}

function jest() {
  if (has(/^(-[vh]$|--(version|help|init|list-?[tT]ests|show-?[cC]onfig|clear-?[cC]ache|output-?[fF]ile|json))/)) return
  addArguments('--json', `--outputFile=${reportFile('jest')}`, '--testLocationInResults', '--bail=0')
}

function vitest(program) {
  if (has(/^(list|bench|init|-[vh]|--version|--help|--outputFile(\.json)?(=.*)?)$/)) return
  const { version } = require(path.join(path.dirname(program), 'package.json'))
  for (let at; (at = process.argv.findIndex(argument => /^--bail(=|$)/.test(argument))) > 0; ) {
    process.argv.splice(at, process.argv[at] === '--bail' ? 2 : 1)
  }
  addArguments('--reporter=json', `--outputFile.json=${reportFile('vitest')}`, '--bail=0')
  if (!has(/^--reporter/)) addArguments('--reporter=default')
  if (parseInt(version) >= 3 && !has(/^--includeTaskLocation/)) addArguments('--includeTaskLocation')
}

// Listening to the runner leaves the user's reporter as it is.
function mocha(program) {
  const Runner = require(program.replace(/(bin|lib)[\\/](cli[\\/])?[^\\/]+$/, 'lib/runner.js'))
  const events = { test: 'running', pass: 'passed', pending: 'skipped', fail: 'failed' }
  const emit = Runner.prototype.emit
  let outermost, add
  Runner.prototype.emit = function (name, test, error) {
    if (name === 'start' && !outermost) [outermost, add] = [this, openLog('mocha')]
    if (this === outermost && name === 'end') add({ event: 'end' })
    if (this === outermost && events[name]) {
      const event = name === 'fail' && test.type === 'hook' ? 'unloaded' : events[name]
      const file = test.file || (test.parent && test.parent.file)
      add({ event, file, titles: test.titlePath(), error: error && described(error) })
    }
    return emit.apply(this, arguments)
  }
  addArguments('--no-bail')
}

// These print nothing when all is well, so nothing else shows that they ran.
const silent = tool => () => process.on('exit', code => code || fs.writeFileSync(newFile(tool, '.clean'), ''))

// The runner takes a file that calls process.exit(0) for one whose tests have all run.
function nodeTestFile() {
  const marker = newFile('node', '.exited')
  const exit = process.exit
  delete process.env.WORKFLOW_RESULT_LOGS
  process.exit = function () {
    if (!/node:internal\/test_runner/.test(new Error().stack.split('\n')[2])) {
      fs.writeFileSync(marker, process.argv[1])
    }
    return exit.apply(this, arguments)
  }
}

// A script of package.json that sets NODE_OPTIONS, as Jest needs for modules, would drop this file.
function packageManager() {
  const children = require('child_process')
  const { spawn } = children
  const setting = /^((?:[^"']*(?:&&|;|cross-env))? *(?:\w+=[^\s"']* +)*NODE_OPTIONS=)/
  const kept = script => String(script).replace(setting, '$1"$$WORKFLOW_OWN_NODE_OPTIONS "')
  children.spawn = function (shell, words, ...others) {
    const isScript = Array.isArray(words) && words[0] === '-c'
    return spawn.call(this, shell, isScript ? words.map(kept) : words, ...others)
  }
}

const PROGRAMS = [
  [/\/(npm-cli\.js|pnpm\.[cm]js)$/, packageManager],
  [/\/jest(-cli)?\/bin\/jest\.js$/, jest],
  [/\/vitest\/vitest\.mjs$/, vitest],
  [/\/mocha\/(bin\/_?mocha(\.js)?|lib\/cli\/cli\.js)$/, mocha],
  [/\/typescript\/bin\/tsc$/, silent('tsc')],
  [/\/eslint\/bin\/eslint\.js$/, silent('eslint')],
]

if (isMainThread && process.env.WORKFLOW_RESULT_LOGS && fs.existsSync(process.argv[1] || '')) {
  const program = fs.realpathSync(process.argv[1])
  const known = PROGRAMS.find(([pattern]) => pattern.test(program.replace(/\\/g, '/')))
  try {
    if (known) known[1](program)
    else if (process.env.NODE_TEST_CONTEXT) nodeTestFile()
  } catch (error) {
    console.error(`The results of ${program} cannot be logged: ${error.message}`)
  }
}

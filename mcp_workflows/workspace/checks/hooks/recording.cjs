// What the hooks in Node share.
'use strict'
const fs = require('fs')
const path = require('path')

const folder = process.env.WORKFLOW_RECORDS
const { appendFileSync } = fs
const { stringify } = JSON

exports.newFile = (tool, ending) => path.join(folder, `${tool}-${process.pid}-${process.hrtime.bigint()}${ending}`)

exports.openRecords = (tool, { keepVariable } = {}) => {
  const file = exports.newFile(tool, '.jsonl')
  appendFileSync(file, '')
  // Only the outermost runner records: a test may start another.
  if (!keepVariable) delete process.env.WORKFLOW_RECORDS
  return record => appendFileSync(file, stringify(record) + '\n')
}

exports.described = error => {
  const { name, message, stack } = Object(error)
  const text = typeof stack === 'string' && stack.includes(message) ? stack : `${name || 'Error'}: ${message || error}\n${stack || ''}`
  return text.length > 8000 ? `${text.slice(0, 4000)}\n${text.slice(-4000)}` : text
}

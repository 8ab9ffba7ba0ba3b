// What `allure generate` does, less loading the plugins that are not used, which takes a third of its time.
// Read from standard input, in the folder that holds node_modules.
import { readFile } from "node:fs/promises";
import { AllureReport, resolveConfig } from "@allurereport/core";
import Awesome from "@allurereport/plugin-awesome";

const [configFile, results, output, historyPath, name] = process.argv.slice(2);
const settings = JSON.parse(await readFile(configFile, "utf8"));
const { options } = settings.plugins.awesome;

const config = await resolveConfig(settings, { name, output, historyPath, plugins: {} });
config.plugins = [{ id: "awesome", enabled: true, options, plugin: new Awesome(options) }];

const report = new AllureReport(config);
await report.start();
await report.readDirectory(results);
await report.done();

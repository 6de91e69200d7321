import process from "node:process";
import * as gb from "gabbro";

console.log(await gb.downloadFile(process.argv[2]));
